#include "detection/json_lists.h"

#include <algorithm>
#include <cstring>

#include "ckpt/limits.h"
#include "ckpt/text.h"
#include "core/bytes.h"
#include "core/fail.h"

namespace ckpt::train {
namespace {

constexpr std::size_t kBatchBytes = 256 << 10;

class Splitter {
 public:
  Splitter(const Source& json, const JsonBatchHandler& handle) : json_(json), handle_(handle) {}

  void run() {
    open_object();
    while (depth_ > 0) {
      const bool between_elements = in_list_ && depth_ == 2;
      if (!in_list_) kept_from_ = at_;
      switch (take_next_of(between_elements ? "\"[]{}," : "\"[]{}")) {
        case '"': take_string(); break;
        case ',':
          if (at_ - kept_from_ >= kBatchBytes) hand_over();
          break;
        case '[': open(true); break;
        case '{': open(false); break;
        default: close();
      }
    }
    if (skip_spaces()) fail(Fault::damaged, "more text follows the JSON, at byte {}", position());
  }

 private:
  std::uint64_t position() const { return read_to_ - (text_.size() - at_); }

  /// False at the end of the file.
  bool read_more() {
    text_.erase(0, kept_from_);
    at_ -= kept_from_;
    kept_from_ = 0;
    const std::size_t kept = text_.size();
    if (kept > kJsonElementBytes) {
      fail(Fault::unsupported, "the value at byte {} is longer than the limit of {} bytes",
           read_to_ - kept, kJsonElementBytes);
    }
    const std::size_t more = std::min<std::uint64_t>(kBatchBytes, json_.size() - read_to_);
    text_.resize(kept + more);
    json_.read(read_to_, buffer_of(text_).subspan(kept));
    read_to_ += more;
    return more > 0;
  }

  void require_more() {
    if (!read_more()) fail(Fault::damaged, "cut short, or a quote or bracket is never closed");
  }

  /// False if only spaces are left.
  bool skip_spaces() {
    do {
      kept_from_ = at_ += std::strspn(text_.c_str() + at_, " \t\r\n");
    } while (at_ == text_.size() && read_more());
    return at_ < text_.size();
  }

  char take_next_of(const char* wanted) {
    while ((at_ += std::strcspn(text_.c_str() + at_, wanted)) == text_.size()) require_more();
    if (text_[at_] == '\0') fail(Fault::damaged, "not UTF-8 text: byte {} is zero", position());
    return text_[at_++];
  }

  void open_object() {
    read_more();
    at_ = utf8_mark_size(text_, "it");
    if (!skip_spaces()) fail(Fault::damaged, "it is empty");
    if (text_[at_++] != '{') fail(Fault::damaged, "not a JSON object: it does not start with {{");
    depth_ = 1;
  }

  void take_string() {
    if (depth_ == 1) kept_from_ = at_;
    while (take_next_of("\"\\") == '\\') {
      if (at_ == text_.size()) require_more();
      ++at_;
    }
    // The last string before a value is its key.
    if (depth_ == 1) key_.assign(text_, kept_from_, at_ - 1 - kept_from_);
  }

  void open(bool is_list) {
    if (++depth_ > limits::kNesting) {
      fail(Fault::unsupported, "nested more than {} deep", limits::kNesting);
    }
    if (depth_ == 2 && is_list) {
      in_list_ = true;
      kept_from_ = at_;
    }
  }

  void close() {
    if (--depth_ != 1 || !in_list_) return;
    if (text_[at_ - 1] != ']') fail(Fault::damaged, "byte {} should be ]", position() - 1);
    hand_over();
    in_list_ = false;
  }

  /// The batch ends before the comma or bracket just taken.
  void hand_over() {
    batch_.assign("[").append(text_, kept_from_, at_ - 1 - kept_from_).append("]");
    handle_(key_, batch_);
    kept_from_ = at_;
  }

  const Source& json_;
  const JsonBatchHandler& handle_;
  /// The file's bytes up to `read_to_`. Those before `kept_from_` are no longer needed.
  std::string text_;
  std::uint64_t read_to_ = 0;
  std::size_t kept_from_ = 0;
  std::size_t at_ = 0;
  std::size_t depth_ = 0;
  bool in_list_ = false;
  std::string key_;
  std::string batch_;
};

}  // namespace

void split_json_lists(const Source& json, const JsonBatchHandler& handle) {
  Splitter(json, handle).run();
}

}  // namespace ckpt::train
