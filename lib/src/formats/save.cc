#include "formats/save.h"

#include <unordered_map>

#include "core/bytes.h"
#include "core/fail.h"
#include "formats/writers.h"
#include "io/crc.h"
#include "io/overwrite_guard.h"
#include "io/parallel.h"
#include "kernels/hash_tap.h"
#include "kernels/hasher.h"

namespace ckpt {
namespace {

/// The items of a pass that must also fingerprint some files. A source is hashed once, however
/// many files hold it, and is not read again if an item taps it.
class FingerprintPlan {
 public:
  explicit FingerprintPlan(std::vector<Item>& items) : items_(items) {
    item_of_.reserve(items.size());
    for (std::size_t item = 0; item < items.size(); ++item) {
      item_of_.emplace(items[item].first.get(), item);
      find_taps(*items[item].first);
    }
  }

  /// `content` must outlive the plan.
  void add_file(const std::vector<SourcePtr>& content) {
    files_.push_back(&content);
    for (const SourcePtr& source : content) {
      if (item_of_.contains(source.get())) continue;
      if (const auto tap = taps_.find(source.get()); tap != taps_.end()) {
        tap->second->start();
      } else {
        item_of_.emplace(source.get(), items_.size());
        items_.push_back({source});
      }
    }
  }

  std::vector<Digest> finish(const SpanHashes& hashes, const RunOptions& run) const {
    const auto known = [&](const SourcePtr& source) -> std::optional<Digest> {
      const auto item = item_of_.find(source.get());
      if (item != item_of_.end()) return hashes.of_item(item->second);
      return taps_.at(source.get())->digest();
    };
    std::vector<std::optional<Digest>> parts;
    std::vector<SourcePtr> missed;
    for (const std::vector<SourcePtr>* file : files_) {
      for (const SourcePtr& source : *file) {
        if (!parts.emplace_back(known(source))) missed.push_back(source);
      }
    }
    const std::vector<Digest> late = chunked_digests(missed, xxh128_hasher, run);
    auto next_late = late.begin();
    auto part = parts.begin();
    const auto hasher = xxh128_hasher();
    std::vector<Digest> digests;
    for (const std::vector<SourcePtr>* file : files_) {
      for (const auto end = part + std::ssize(*file); part != end; ++part) {
        hasher->update((*part ? **part : *next_late++).bytes());
      }
      digests.push_back(hasher->finish());
    }
    return digests;
  }

 private:
  void find_taps(const Source& source) {
    if (const auto* tap = dynamic_cast<const HashTap*>(&source)) {
      taps_.emplace(tap->inputs().front().get(), tap);
    } else if (!source.stated_crc()) {
      for (const SourcePtr& input : source.inputs()) find_taps(*input);
    }
  }

  std::vector<Item>& items_;
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_map<const Source*, std::size_t> item_of_{&memory_};
  std::pmr::unordered_map<const Source*, const HashTap*> taps_{&memory_};
  std::vector<const std::vector<SourcePtr>*> files_;
};

/// Copies the payloads of a layout, which are the first items of a pass, into a file.
class PayloadCopier {
 public:
  PayloadCopier(const FileLayout& layout, const OutputFile& file, const Pass& pass,
                unsigned threads)
      : layout_(layout),
        file_(file),
        pass_(pass),
        writers_(threads, WriteCombiner(file)),
        crc_shares_(pass.span_count()),
        header_is_late_(layout.payloads.size()) {}

  /// `pull` reads the span and shows each block to its argument.
  template <typename Pull>
  void copy(Span& span, Pull pull) {
    const FileLayout::Payload& payload = layout_.payloads[span.item];
    const std::uint64_t size = payload.bytes->size();
    // A stated CRC may be used before it is checked, since a mismatch stops the whole save.
    const std::optional<std::uint32_t> stated =
        layout_.needs_crcs ? payload.bytes->stated_crc() : 0;
    std::uint32_t crc = 0;
    const auto write = [&](const Block& block) {
      if (!stated) crc = crc32_of(block.first, crc);
      if (block.offset == 0) {
        const std::string header = layout_.header(span.item, stated.value_or(crc));
        writers_[span.worker].write(payload.offset - header.size(), bytes_of(header));
        header_is_late_[span.item] = !stated && block.first.size() < size ? 1 : 0;
      }
      writers_[span.worker].write(payload.offset + block.offset, block.first);
    };
    if (size == 0) write({});
    pull(write);
    if (stated) crc = span.range.end == size ? *stated : 0;
    crc_shares_[span.index] =
        span.range.end == size ? crc : crc32_share(crc, size - span.range.end);
  }

  void flush(unsigned worker) { writers_[worker].flush(); }

  /// Corrects the headers that were written before their CRC was known.
  std::vector<std::uint32_t> finish() const {
    std::vector<std::uint32_t> crcs(layout_.payloads.size());
    for (std::size_t item = 0; item < crcs.size(); ++item) {
      const Range spans = pass_.spans_of(item);
      for (std::size_t span = spans.begin; span < spans.end; ++span) {
        crcs[item] ^= crc_shares_[span];
      }
      if (header_is_late_[item] == 0) continue;
      const std::string header = layout_.header(item, crcs[item]);
      file_.write(layout_.payloads[item].offset - header.size(), bytes_of(header));
    }
    return crcs;
  }

 private:
  const FileLayout& layout_;
  const OutputFile& file_;
  const Pass& pass_;
  std::vector<WriteCombiner> writers_;
  std::vector<std::uint32_t> crc_shares_;
  /// Not `bool`, whose vector threads cannot share.
  std::vector<std::uint8_t> header_is_late_;
};

std::unique_ptr<FileLayout> lay_out(const Checkpoint& checkpoint, Format format,
                                    const Stamp* stamp) {
  if (format != Format::safetensors) return lay_out_torch_zip(checkpoint);
  if (stamp == nullptr) return lay_out_safetensors(checkpoint, "");
  return lay_out_safetensors(checkpoint,
                             stamp->render({stamp->inputs.size() + 1, xxh128_hasher()->finish()}));
}

}  // namespace

std::vector<Digest> fingerprints(const std::vector<const Origin*>& files, const RunOptions& run) {
  std::vector<Item> items;
  FingerprintPlan plan(items);
  for (const Origin* file : files) plan.add_file(file->content);
  const Pass pass(std::move(items));
  SpanHashes hashes(pass, xxh128_hasher, run);
  pass.run(run, [&](Span& span) { hashes.consume(span); });
  return plan.finish(hashes, run);
}

Format format_for(const std::filesystem::path& path) {
  if (path.extension() == ".ckz") {
    fail(Fault::usage, "{}: only ckpt-pack writes packs; write a .pth or .safetensors and pack it",
         path.string());
  }
  return path.extension() == ".safetensors" ? Format::safetensors : Format::torch_zip;
}

void save(const Checkpoint& checkpoint, const std::filesystem::path& path,
          const SaveOptions& options) {
  save(checkpoint, path, options, nullptr);
}

void save(const Checkpoint& checkpoint, const std::filesystem::path& path,
          const SaveOptions& options, const Stamp* stamp) {
  OutputFile file(path, options.replace);
  const auto layout = naming(path.string(), [&] {
    return lay_out(checkpoint, options.format.value_or(format_for(path)), stamp);
  });
  const std::vector<FileLayout::Payload>& payloads = layout->payloads;
  if (!payloads.empty()) file.reserve(payloads.back().offset + payloads.back().bytes->size());

  // What is only hashed comes last, while the disk is busy with the payloads.
  std::vector<Item> items;
  items.reserve(payloads.size());
  for (const FileLayout::Payload& payload : payloads) items.push_back({payload.bytes});
  std::optional<FingerprintPlan> plan;
  if (stamp != nullptr) {
    plan.emplace(items);
    for (const Origin* input : stamp->inputs) plan->add_file(input->content);
    plan->add_file(layout->content);
  }
  const Pass pass(std::move(items));
  std::optional<SpanHashes> hashes;
  if (plan) hashes.emplace(pass, xxh128_hasher, options.run);
  PayloadCopier copier(*layout, file, pass, thread_count(options.run));
  pass.run(options.run, [&](Span& span) {
    const auto pull = [&](const std::function<void(const Block&)>& use) {
      if (hashes) return hashes->consume(span, use);
      while (const auto block = span.next()) use(*block);
    };
    if (span.item < payloads.size()) {
      copier.copy(span, pull);
    } else {
      pull({});
    }
    if (span.ends_batch) copier.flush(span.worker);
  });
  layout->finish(file, copier.finish(),
                 plan ? stamp->render(plan->finish(*hashes, options.run)) : "");
  file.sync();
  OverwriteGuard guard(path);
  guard.watch(checkpoint.origin.content);
  if (stamp != nullptr) {
    for (const Origin* input : stamp->inputs) guard.watch(input->content);
  }
  guard.commit([&] { file.commit(); });
}

}  // namespace ckpt
