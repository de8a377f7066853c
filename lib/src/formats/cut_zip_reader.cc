#include <unordered_map>

#include "core/fail.h"
#include "formats/readers.h"
#include "formats/torch_zip_reader.h"
#include "formats/zip_scanner.h"

namespace ckpt {
namespace {

/// Stands for a storage that the file does not hold in full.
class Lost final : public Source {
 public:
  using Source::Source;

  void read(std::uint64_t /*offset*/, Buffer /*out*/) const override {
    fail(Fault::damaged, "the file does not hold all of its data");
  }
};

SourcePtr stand_in(std::uint64_t size) {
  return size == 0 ? memory_source("") : std::make_shared<Lost>(size);
}

/// Collects the whole records of a `torch.save` file. Its pickle, which comes first, says how long
/// the others are.
class RecordFinder {
 public:
  RecordFinder(const SourcePtr& file, const std::string& name)
      : file_(file), name_(name), scanner_(*file) {
    do {
      while (const auto entry = scanner_.next([this](auto name) { return size_of(name); })) {
        add(*entry);
      }
    } while (skip_damage());
    if (root_.empty()) {
      fail(Fault::damaged,
           "nothing can be salvaged: it has no whole data.pkl, which holds the names and shapes");
    }
  }

  zip::Reader reader() const { return {file_, name_, entries_}; }

 private:
  std::optional<std::size_t> number_of(std::string_view name) const {
    const auto found = numbers_.find(std::string(name));
    return found == numbers_.end() ? std::nullopt : std::optional(found->second);
  }

  std::optional<std::uint64_t> size_of(std::string_view name) const {
    const auto number = number_of(name);
    return number ? std::optional(starts_[*number + 1] - starts_[*number]) : std::nullopt;
  }

  void add(const zip::Entry& entry) {
    entries_.push_back(entry);
    const std::string_view root = entry.name.substr(0, entry.name.find('/') + 1);
    const std::string_view name = entry.name.substr(root.size());
    const auto number = number_of(entry.name);
    if (number) expected_ = std::max(expected_, *number + 1);
    knows_byte_order_ |= number || name == "byteorder";
    if (name != "data.pkl" || !root_.empty()) return;
    root_ = root;
    zip::Reader zip(file_, name_, {entry});
    Checkpoint outline;
    read_pickle_record(zip, outline, [&](const std::string& record, std::uint64_t size) {
      numbers_[root_ + record] = starts_.size() - 1;
      starts_.push_back(starts_.back() + std::min(size, file_->size()));
      return stand_in(size);
    });
  }

  /// A crash can leave a hole before whole records. A tensor can hold a zip with names like theirs,
  /// so a header counts only where the storages before it would have put it.
  bool skip_damage() {
    if (root_.empty() || !knows_byte_order_) return false;
    return scanner_.skip_to([&](std::string_view name, std::uint64_t gap) {
      constexpr std::uint64_t kMostFraming = 192;
      const auto number = number_of(name);
      if (!number || *number < expected_) return false;
      const std::uint64_t least = starts_[*number] - starts_[expected_];
      const std::uint64_t framing = (*number - expected_ + 1) * (name.size() + kMostFraming);
      if (gap < least || gap > least + framing) return false;
      expected_ = *number;
      return true;
    });
  }

  const SourcePtr& file_;
  const std::string& name_;
  zip::Scanner scanner_;
  std::vector<zip::Entry> entries_;
  /// The folder of `data.pkl`, once that is found.
  std::string root_;
  /// The storages' records in the order of the pickle, which is that of the file, and the sum of
  /// the sizes before each.
  std::unordered_map<std::string, std::size_t> numbers_;
  std::vector<std::uint64_t> starts_{0};
  /// The storage that should come next.
  std::size_t expected_ = 0;
  /// Whether the scan is past the place where a file says that it is big-endian.
  bool knows_byte_order_ = false;
};

}  // namespace

void read_cut_zip(const SourcePtr& file, Checkpoint& into) {
  zip::Reader zip = RecordFinder(file, into.origin.file).reader();
  into.origin.has_crc = zip.has_crc();
  read_data_pickle(zip, into,
                   [](const std::string&, std::uint64_t size) { return stand_in(size); });
}

}  // namespace ckpt
