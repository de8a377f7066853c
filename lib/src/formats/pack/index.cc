#include "formats/pack/index.h"

#include "core/fail.h"
#include "formats/byte_reader.h"
#include "formats/pack/frames.h"
#include "formats/pack/limits.h"

namespace ckpt::ckz {
namespace {

void expect(bool holds, std::string_view otherwise) {
  if (!holds) fail(Fault::damaged, "damaged pack index: {}", otherwise);
}

void append_number(std::string& out, std::uint64_t number) {
  for (; number >= 0x80; number >>= 7) out += static_cast<char>(number | 0x80);
  out += static_cast<char>(number);
}

std::uint64_t take_number(ByteReader& in) {
  std::uint64_t number = 0;
  for (unsigned shift = 0;; shift += 7) {
    const std::uint64_t byte = in.take<std::uint8_t>();
    expect(shift < 63 || byte <= 1, "a number has more than 64 bits");
    number |= (byte & 0x7F) << shift;
    if (byte < 0x80) return number;
  }
}

// An extent's offset is counted from the end of the last but one. Headers and tensors alternate in
// a file, and each kind goes on where it left off, so that is mostly 0.

void append_extents(std::string& out, const Extents& extents) {
  append_number(out, extents.count());
  std::array<std::uint64_t, 2> ends{};
  for (std::size_t i = 0; i < extents.count(); ++i) {
    const Range target = extents.target(i);
    const std::uint64_t step = target.begin - std::exchange(ends[i % 2], target.end);
    append_number(out, target.size());
    append_number(out, step << 1 ^ -(step >> 63));
  }
}

Extents take_extents(ByteReader& in, std::uint64_t size, std::uint64_t other_size) {
  Extents extents;
  std::array<std::uint64_t, 2> ends{};
  for (std::uint64_t i = 0, count = take_number(in); i < count; ++i) {
    const std::uint64_t length = take_number(in);
    const std::uint64_t zigzag = take_number(in);
    const std::uint64_t begin = ends[i % 2] + (zigzag >> 1 ^ -(zigzag & 1));
    expect(length > 0 && length <= size - extents.size() && begin <= other_size &&
               length <= other_size - begin,
           "an extent is out of bounds");
    ends[i % 2] = begin + length;
    extents.append({begin, begin + length});
  }
  expect(extents.size() == size, "its extents leave a gap");
  return extents;
}

void append_chunk(std::string& out, const Chunk& chunk) {
  append(out, chunk.element);
  append(out, chunk.mode);
  append_number(out, chunk.size);
  append(out, chunk.checksum);
  if (chunk.mode == Mode::copy) return;
  append_number(out, chunk.stored_size);
  append(out, chunk.stored_checksum);
}

Chunk take_chunk(ByteReader& in) {
  Chunk chunk{.element = in.take<Element>(), .mode = in.take<Mode>()};
  expect(chunk.element <= Element::float32 && chunk.mode <= Mode::copy,
         "a chunk is of an unknown kind");
  const std::uint64_t size = take_number(in);
  expect(size > 0 && size <= kChunkBytes && size % plane_count(chunk.element) == 0,
         "a chunk has an impossible size");
  chunk.size = size;
  chunk.checksum = in.take<std::uint64_t>();
  if (chunk.mode == Mode::copy) return chunk;
  const std::uint64_t stored_size = take_number(in);
  expect(stored_size > 0 && stored_size <= largest_stored(size),
         "a chunk has an impossible stored size");
  chunk.stored_size = stored_size;
  chunk.stored_checksum = in.take<std::uint32_t>();
  return chunk;
}

std::string index_bytes(const Source& file, const Header& header) {
  expect(header.index.size() <= header.index_size, "it is stored in more bytes than it has");
  std::string stored = peek(file, header.index.begin, header.index.size());
  Bytes frame = bytes_of(stored);
  if (!is_intact(frame, header.index_checksum)) {
    fail(Fault::damaged, "checksum mismatch in the pack's index");
  }
  if (stored.size() == header.index_size) return stored;
  std::string bytes(header.index_size, '\0');
  expect(decompress(frame, buffer_of(bytes)) && frame.empty(), "corrupt compressed data");
  return bytes;
}

}  // namespace

Index read_index(const Source& file, const Header& header) {
  const SourcePtr bytes = memory_source(index_bytes(file, header));
  ByteReader in(*bytes, {0, bytes->size()}, "the pack's index");
  Index index;
  std::uint64_t store_size = 0;
  std::uint64_t references_size = 0;
  std::uint64_t stored_end = header.length();
  for (std::uint64_t left = take_number(in); left > 0; --left) {
    const Chunk& chunk = index.chunks.emplace_back(take_chunk(in));
    store_size += chunk.size;
    stored_end += chunk.stored_size;
    if (chunk.mode != Mode::alone) references_size += chunk.size;
  }
  expect(stored_end == header.index.begin, "the chunks do not end where the index begins");
  expect(store_size <= header.size, "the chunks hold more than the original");
  index.original = take_extents(in, header.size, store_size);
  index.references = take_extents(in, references_size, header.base ? header.base->size : 0);
  expect(in.remaining() == 0, "bytes follow its end");
  return index;
}

std::string serialized(const Index& index, Header& header) {
  std::string bytes;
  append_number(bytes, index.chunks.size());
  for (const Chunk& chunk : index.chunks) append_chunk(bytes, chunk);
  append_extents(bytes, index.original);
  append_extents(bytes, index.references);
  header.index_size = bytes.size();

  std::string frame(bytes.size() - 1, '\0');
  const std::optional<std::size_t> size = compress(bytes_of(bytes), Effort::text, buffer_of(frame));
  if (size && bytes.size() <= largest_index(header.index.begin + *size)) {
    bytes.assign(frame, 0, *size);
  }
  header.index.end = header.index.begin + bytes.size();
  header.index_checksum = checksum(bytes_of(bytes));
  return bytes;
}

}  // namespace ckpt::ckz
