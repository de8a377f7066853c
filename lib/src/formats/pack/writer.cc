#include "formats/pack/writer.h"

#include <condition_variable>
#include <mutex>
#include <unordered_set>

#include "core/bytes.h"
#include "core/fail.h"
#include "formats/pack/index.h"
#include "formats/pack/limits.h"
#include "formats/pack/plan.h"
#include "formats/pack/reader.h"
#include "io/parallel.h"
#include "io/pass.h"

namespace ckpt::ckz {
namespace {

/// Encodes batches of chunks side by side, and gives each its place in the file in turn. It is not
/// a `Pass`, since where a batch goes is known only when those before it are encoded.
class ChunkWriter {
 public:
  ChunkWriter(const Plan& plan, const Original* base, const OutputFile& file, std::uint64_t offset)
      : plan_(plan),
        partners_(base != nullptr ? gathered_source(naming_damage(*base), plan.partners) : nullptr),
        file_(file),
        chunks_(plan.cuts.size()),
        end_(offset) {}

  /// Where the chunks written so far end.
  std::uint64_t end() const { return end_; }

  std::vector<Chunk> write_all(const RunOptions& run) {
    // Each thread holds about 5 MB, and this many outrun any disk.
    constexpr unsigned kMostThreads = 8;
    const std::vector<Range> all = batches();
    parallel_for(all.size(), std::min(thread_count(run), kMostThreads),
                 [&](std::size_t number, unsigned) {
                   try {
                     write_batch(all[number], run);
                   } catch (...) {
                     give_up();
                     throw;
                   }
                 });
    Scratch::release_pool();
    return std::move(chunks_);
  }

 private:
  std::vector<Range> batches() const {
    constexpr std::uint64_t kBatchBytes = 4 * kChunkBytes;
    std::vector<Range> all;
    for (std::size_t i = 0; i < plan_.cuts.size(); ++i) {
      if (all.empty() || bytes_in({all.back().begin, i + 1}) > kBatchBytes) all.push_back({i, i});
      ++all.back().end;
    }
    return all;
  }

  std::uint64_t bytes_in(Range batch) const {
    return plan_.cuts[batch.end - 1].range.end - plan_.cuts[batch.begin].range.begin;
  }

  Chunk encode(const Plan::Cut& cut, Buffer out) const {
    const Scratch bytes(cut.range.size());
    plan_.store->read(cut.range.begin, bytes.buffer());
    if (!cut.element) return encode_structure(bytes.buffer(), out);
    const Scratch reference(cut.has_partner ? cut.range.size() : 0);
    if (cut.has_partner) partners_->read(cut.range.begin, reference.buffer());
    return encode_data(*cut.element, bytes.buffer(), reference.buffer(), out);
  }

  void write_batch(Range batch, const RunOptions& run) {
    const Scratch stored(bytes_in(batch) + batch.size() * largest_stored(0));
    std::size_t size = 0;
    for (std::size_t i = batch.begin; i < batch.end; ++i) {
      chunks_[i] = encode(plan_.cuts[i], stored.buffer().subspan(size));
      size += chunks_[i].stored_size;
    }

    std::unique_lock lock(mutex_);
    turn_.wait(lock, [&] { return placed_ == batch.begin || has_failed_; });
    if (has_failed_) return;
    const Range place{end_, end_ + size};
    end_ = place.end;
    placed_ = batch.end;
    if (run.progress) run.progress(bytes_in({0, batch.end}), plan_.store->size());
    lock.unlock();
    turn_.notify_all();

    file_.write(place.begin, stored.buffer().first(size));
    file_.start_writeback(place);
  }

  void give_up() {
    const std::lock_guard lock(mutex_);
    has_failed_ = true;
    turn_.notify_all();
  }

  const Plan& plan_;
  SourcePtr partners_;
  const OutputFile& file_;
  std::vector<Chunk> chunks_;

  std::mutex mutex_;
  std::condition_variable turn_;
  /// How many chunks have their place.
  std::size_t placed_ = 0;
  std::uint64_t end_;
  bool has_failed_ = false;
};

/// The regions were read through their CRCs. This completes those checks, and makes the others.
void check_crcs(const Survey& input, const RunOptions& run) {
  std::unordered_set<const Source*> regions(input.regions.size());
  for (const Region& region : input.regions) regions.insert(region.bytes.get());
  std::vector<Item> items;
  for (const SourcePtr& record : input.records) {
    if (!regions.contains(record.get())) {
      items.push_back({record});
    } else if (!record->unchecked().empty()) {
      items.push_back({slice_source(record, {})});
    }
  }
  Pass(std::move(items)).run(run, Pass::drain);
}

/// A delta on a damaged base would be lost when someone replaced that with a sound copy. A pack's
/// CRCs were checked when it was made.
void check_crcs_of_base(const Original& base, const Survey& found, const RunOptions& run) {
  if (!base.is_packed()) check_crcs({.records = found.records}, run);
}

/// Also makes sure that none of its files has changed since it was opened.
BaseLink link_to(const Original& base, const RunOptions& run) {
  const Link& first = base.chain.front();
  BaseLink link{first.path.filename(), base.bytes->size(),
                first.header ? first.header->digest : file_digest(base.bytes, run),
                naming(base.name(), [&] { return file_sample(*naming_damage(base)); })};
  for (const Link& each : base.chain) each.file->confirm_unchanged();
  return link;
}

}  // namespace

Written write_pack(const Original& input, const Original* base, const OutputFile& file,
                   const RunOptions& run) {
  const RunOptions quietly{.threads = run.threads};
  const SourcePtr bytes = naming_damage(input);
  const Survey found = survey({input.chain, bytes});
  const Survey found_in_base =
      base != nullptr ? survey({base->chain, naming_damage(*base)}) : Survey();
  const std::vector<Match> matches = match(found.regions, found_in_base.regions, quietly);
  Plan plan = plan_chunks(bytes, found.regions, matches);

  Header header{.size = bytes->size()};
  if (base != nullptr) header.base = {base->chain.front().path.filename()};
  ChunkWriter writer(plan, base, file, header.length());
  Index index{writer.write_all(run), std::move(plan.original)};
  PackReport report{.original_bytes = header.size,
                    .duplicate_bytes = header.size - plan.store->size()};
  for (std::size_t i = 0; i < index.chunks.size(); ++i) {
    const Chunk& chunk = index.chunks[i];
    if (chunk.mode == Mode::alone) continue;
    if (chunk.mode == Mode::copy) report.unchanged_bytes += chunk.size;
    plan.partners.resolve(plan.cuts[i].range, [&](Range part) { index.references.append(part); });
  }
  if (base != nullptr && index.references.size() == 0) {
    report.warnings.push_back(fmt::format(
        "nothing was gained from {}; a pack made without --base would not need it", base->name()));
  }

  // What only reads comes last, while the disk is busy with the chunks.
  check_crcs(found, quietly);
  header.digest = file_digest(bytes, quietly);
  if (base != nullptr) {
    check_crcs_of_base(*base, found_in_base, quietly);
    header.base = link_to(*base, quietly);
  }
  header.index.begin = writer.end();
  file.write(writer.end(), bytes_of(serialized(index, header)));
  naming(input.name(), [&] { check_expansion(header); });
  file.write(0, bytes_of(serialized(header)));
  report.packed_bytes = header.index.end;
  return {std::move(header), std::move(report)};
}

}  // namespace ckpt::ckz
