#include "formats/pack/chunk.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "formats/pack/checksum.h"
#include "formats/pack/frames.h"
#include "io/scratch.h"

namespace ckpt::ckz {
namespace {

/// The byte before each stored plane.
enum class Method : std::uint8_t { raw, constant, frame };

bool are_equal(Bytes a, Bytes b) { return std::memcmp(a.data(), b.data(), a.size()) == 0; }

bool is_constant(Bytes plane) { return are_equal(plane.subspan(1), plane); }

/// An estimate, from a sample, of the bits that a byte of `plane` takes under Huffman coding.
double entropy_of(Bytes plane) {
  constexpr std::size_t kRuns = 32;
  constexpr std::size_t kRunBytes = 48;
  static const auto kCountTimesLog = [] {
    std::array<float, kRuns * kRunBytes + 1> table{};
    for (std::size_t n = 1; n < table.size(); ++n) table[n] = static_cast<float>(n * std::log2(n));
    return table;
  }();
  std::array<std::uint16_t, 256> counts{};
  const std::size_t runs = plane.size() < kCountTimesLog.size() ? 1 : kRuns;
  const std::size_t run_bytes = runs == 1 ? plane.size() : kRunBytes;
  for (std::size_t run = 0; run < runs; ++run) {
    // The odd step keeps the runs from all falling on the same columns of a matrix.
    const std::size_t step = ((plane.size() - run_bytes) / runs - 1) | 1;
    for (const std::byte byte : plane.subspan(run * step, run_bytes)) {
      ++counts[std::to_integer<std::size_t>(byte)];
    }
  }
  // A sample looks more ordered than its source, by this much for each symbol (Miller and Madow).
  constexpr float kBias = 0.72F;
  float bits = kCountTimesLog[runs * run_bytes];
  for (const std::uint16_t count : counts) bits += (count > 0 ? kBias : 0) - kCountTimesLog[count];
  return bits / static_cast<double>(runs * run_bytes);
}

/// Whether a string from late in the plane also comes earlier, as in a mask or in repeated rows.
bool repeats_itself(Bytes plane) {
  constexpr std::size_t kProbeBytes = 32;
  if (plane.size() < 4 * kProbeBytes) return false;
  // Not a round place, where a new run or row would begin.
  const std::size_t at = plane.size() / 7 * 5;
  return ::memmem(plane.data(), at + kProbeBytes - 1, &plane[at], kProbeBytes) != nullptr;
}

/// Appends planes to a chunk's stored bytes.
class PlaneWriter {
 public:
  explicit PlaneWriter(Buffer out) : out_(out) {}

  Bytes written() const { return out_.first(size_); }

  /// Keeps the smallest of the raw plane and its frames.
  void add(Bytes plane, std::span<const Effort> efforts) {
    if (is_constant(plane)) return put(Method::constant, plane.first(1));
    const Scratch first(plane.size() + kFrameSlack);
    const Scratch second(plane.size() + kFrameSlack);
    Bytes best = plane;
    for (const Effort effort : efforts) {
      const Buffer room = (best.data() == first.buffer().data() ? second : first).buffer();
      const std::size_t size = compress(plane, effort, room).value_or(SIZE_MAX);
      if (size < best.size()) best = room.first(size);
    }
    put(best.data() == plane.data() ? Method::raw : Method::frame, best);
  }

 private:
  /// zstd takes a slower path where its output has little room to spare.
  static constexpr std::size_t kFrameSlack = 64 << 10;

  void put(Method method, Bytes bytes) {
    out_[size_] = static_cast<std::byte>(method);
    std::ranges::copy(bytes, &out_[size_ + 1]);
    size_ += 1 + bytes.size();
  }

  Buffer out_;
  std::size_t size_ = 0;
};

/// One way to split a chunk, and what it promises.
class Split {
 public:
  Split(Element element, Bytes bytes, Bytes reference)
      : planes_(bytes.size()), count_(plane_count(element)) {
    split(element, bytes, reference, planes_.buffer());
    for (std::size_t i = 0; i < count_; ++i) entropies_[i] = entropy_of(plane(i));
  }

  double bits() const {
    double sum = 0;
    for (const double entropy : entropies_) sum += std::min(entropy, 8.0);
    return sum;
  }

  void write(PlaneWriter& writer) const {
    // Above this, the gain is not worth the time to decode.
    constexpr double kNoise = 7.85;
    // A Huffman code has at least this many bits.
    constexpr double kShortestCode = 1;
    static constexpr std::array kEfforts{Effort::symbols, Effort::repeats};
    for (std::size_t i = 0; i < count_; ++i) {
      std::span<const Effort> efforts = kEfforts;
      if (entropies_[i] >= kShortestCode && !repeats_itself(plane(i))) efforts = efforts.first(1);
      if (entropies_[i] >= kNoise) efforts = efforts.subspan(1);
      writer.add(plane(i), efforts);
    }
  }

 private:
  Bytes plane(std::size_t i) const {
    const std::size_t size = planes_.buffer().size() / count_;
    return planes_.buffer().subspan(i * size, size);
  }

  Scratch planes_;
  std::size_t count_;
  std::array<double, kMostPlanes> entropies_{};
};

Chunk described(Bytes bytes, Bytes stored, Element element, Mode mode) {
  return {.size = static_cast<std::uint32_t>(bytes.size()),
          .stored_size = static_cast<std::uint32_t>(stored.size()),
          .checksum = checksum(bytes),
          .stored_checksum = static_cast<std::uint32_t>(checksum(stored)),
          .element = element,
          .mode = mode};
}

/// Takes a plane off the front of `stored`. Returns where its bytes are: in `stored` or in `room`,
/// which has its size. Null if it is malformed.
const std::byte* take_plane(Bytes& stored, Buffer room) {
  if (stored.size() < 2) return nullptr;
  const auto method = static_cast<Method>(stored.front());
  stored = stored.subspan(1);
  const std::byte* start = stored.data();
  switch (method) {
    case Method::raw:
      if (stored.size() < room.size()) return nullptr;
      stored = stored.subspan(room.size());
      return start;
    case Method::constant:
      std::ranges::fill(room, *start);
      stored = stored.subspan(1);
      return room.data();
    case Method::frame: return decompress(stored, room) ? room.data() : nullptr;
  }
  return nullptr;
}

}  // namespace

Chunk encode_data(Element element, Bytes bytes, Bytes reference, Buffer out) {
  if (!reference.empty() && are_equal(bytes, reference)) {
    return described(bytes, {}, element, Mode::copy);
  }
  PlaneWriter writer(out);
  const Split alone(element, bytes, {});
  if (!reference.empty()) {
    const Split differences(element, bytes, reference);
    if (differences.bits() < alone.bits()) {
      differences.write(writer);
      return described(bytes, writer.written(), element, Mode::difference);
    }
  }
  alone.write(writer);
  return described(bytes, writer.written(), element, Mode::alone);
}

Chunk encode_structure(Bytes bytes, Buffer out) {
  PlaneWriter writer(out);
  writer.add(bytes, std::array{Effort::text});
  return described(bytes, writer.written(), Element::bits8, Mode::alone);
}

bool decode(const Chunk& chunk, Bytes stored, Buffer out) {
  if (chunk.mode == Mode::copy) return true;
  const std::size_t count = plane_count(chunk.element);
  const std::size_t size = out.size() / count;
  const Scratch room(out.size());
  std::array<const std::byte*, kMostPlanes> planes{};
  for (std::size_t i = 0; i < count; ++i) {
    planes[i] = take_plane(stored, room.buffer().subspan(i * size, size));
    if (planes[i] == nullptr) return false;
  }
  join(chunk.element, planes, chunk.mode == Mode::difference, out);
  return stored.empty();
}

}  // namespace ckpt::ckz
