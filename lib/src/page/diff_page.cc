#include <fmt/compile.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "ckpt/diff.h"
#include "ckpt/pack.h"
#include "ckpt/text.h"
#include "core/bytes.h"
#include "core/fail.h"
#include "io/output_file.h"
#include "io/temporaries.h"
#include "ops/diff_survey.h"
#include "page/template.h"

namespace ckpt {
namespace {

namespace fs = std::filesystem;
using Kind = Change::Kind;

/// JSON that is safe inside a script element, which only `<` can end or confuse.
class PageData {
 public:
  explicit PageData(std::string& out) : out_(&out) {}

  PageData& raw(std::string_view json) {
    *out_ += json;
    return *this;
  }

  /// As a terminal would show it, so it has no control characters and is valid UTF-8.
  PageData& text(std::string_view value) {
    shown_.clear();
    append_printable(shown_, value);
    *out_ += '"';
    for (const char c : shown_) {
      if (c == '"' || c == '\\') *out_ += '\\';
      c == '<' ? * out_ += "\\u003c" : * out_ += c;
    }
    return raw("\",");
  }

  /// What JSON has no number for is a string that JavaScript's `Number` reads.
  PageData& number(double value) {
    if (std::isnan(value)) return text("NaN");
    if (std::isinf(value)) return text(value > 0 ? "Infinity" : "-Infinity");
    fmt::format_to(std::back_inserter(*out_), FMT_COMPILE("{},"), value);
    return *this;
  }

  /// Ends an array or object, in place of the comma after its last value.
  PageData& close(char bracket) {
    if (out_->back() == ',') out_->pop_back();
    *out_ += bracket;
    return raw(",");
  }

 private:
  std::string* out_;
  std::string shown_;
};

struct EqualTensor {
  std::string path;
  std::uint64_t elements = 0;
  Distance distance;
};

/// Writes a row for each change and each equal tensor. tree.js names the fields.
class RowWriter {
 public:
  RowWriter(const DiffSurvey& found, PageData& data) : found_(found), data_(data) {
    places_.reserve(found.after.size());
    for (const Entry& entry : found.after) places_.emplace(entry.path, Place{&entry});
    for (const auto& [a, b] : found.pairing.pairs) {
      if (a->path != b->path) places_.at(b->path).former = a;
    }
    for (const Entry* entry : found.pairing.removed) removed_.emplace(entry->path, entry);
  }

  void write(const std::vector<EqualTensor>& equal) {
    for (const Change& change : found_.report.changes) {
      if (change.kind != Kind::renamed) write_row(name(change.kind), change);
    }
    for (const EqualTensor& tensor : equal) {
      // Within a tolerance, a difference is none.
      const double norm = tensor.distance.sum_aa;
      write_row("equal", {.path = tensor.path,
                          .total = tensor.elements,
                          .distance = Distance{0, 0, norm, norm, norm, 0},
                          .has_magnitudes = true});
    }
    for (const auto& [a, b] : found_.pairing.pairs) {
      if (a->path != b->path && !places_.at(b->path).has_row) write_row("equal", {.path = b->path});
    }
  }

 private:
  struct Place {
    const Entry* entry = nullptr;
    const Entry* former = nullptr;
    bool has_row = false;
  };

  void write_row(std::string_view kind, const Change& change) {
    // What lies inside an opaque object has no place, and comes last with what was removed.
    Place place;
    std::size_t order = found_.after.size();
    if (change.kind == Kind::removed) {
      if (const auto old = removed_.find(change.path); old != removed_.end()) {
        place.entry = old->second;
      }
    } else if (const auto known = places_.find(change.path); known != places_.end()) {
      known->second.has_row = true;
      place = known->second;
      order = place.entry - found_.after.data();
    }
    const TensorNode* node = place.entry != nullptr ? place.entry->node() : nullptr;
    const bool is_weight = node != nullptr && is_floating(component(node->tensor.dtype));

    data_.raw("\n[").text(change.path).text(kind).number(static_cast<double>(order));
    data_.text(place.former != nullptr ? std::string_view(place.former->path) : "");
    data_.text(node != nullptr ? describe(*place.entry->slot) : "");
    data_.text(change.before).text(change.after).raw(is_weight ? "1," : "0,");
    data_.number(static_cast<double>(change.distance   ? change.total
                                     : node != nullptr ? node->tensor.numel()
                                                       : 0));
    if (change.distance) data_.number(static_cast<double>(change.distance->count));
    if (change.has_magnitudes) {
      const Distance& d = *change.distance;
      data_.number(d.sum_aa);
      if (kind != "equal")
        data_.number(d.sum_bb).number(d.sum_ab).number(d.sum_dd).number(d.max_abs);
    }
    data_.close(']');
  }

  const DiffSurvey& found_;
  PageData& data_;
  std::unordered_map<std::string_view, Place> places_;
  std::unordered_map<std::string_view, const Entry*> removed_;
};

/// A page gets passed around, so it has only as many folders as tell the two files apart.
std::string short_name(const Checkpoint& checkpoint, const Checkpoint& other) {
  const auto parts_of = [](const Checkpoint& side) {
    std::vector<fs::path> parts;
    for (const fs::path& part : fs::path(side.origin.file).lexically_normal()) {
      if (!part.empty()) parts.insert(parts.begin(), part);
    }
    return parts;
  };
  const std::vector<fs::path> ours = parts_of(checkpoint);
  const std::vector<fs::path> theirs = parts_of(other);
  fs::path name;
  for (std::size_t i = 0; i < ours.size(); ++i) {
    name = name.empty() ? ours[i] : ours[i] / name;
    if (ours == theirs || i >= theirs.size() || ours[i] != theirs[i]) break;
  }
  const std::string& selection = checkpoint.origin.selection;
  return name.string() + (selection.empty() ? "" : ":" + selection);
}

/// The files that `sources` read, such as the base of a delta.
std::set<std::string> files_behind(std::vector<SourcePtr> sources) {
  std::set<std::string> names;
  std::unordered_set<const Source*> seen;
  while (!sources.empty()) {
    const SourcePtr source = std::move(sources.back());
    sources.pop_back();
    if (!seen.insert(source.get()).second) continue;
    sources.insert(sources.end(), source->inputs().begin(), source->inputs().end());
    if (const auto* file = dynamic_cast<const InputFile*>(source.get())) names.insert(file->name());
  }
  return names;
}

void check_is_no_input(const fs::path& page, const Checkpoint& checkpoint) {
  std::error_code ignored;
  if (!fs::exists(page, ignored)) return;
  if (is_pack(page))
    fail(Fault::usage, "{}: is a pack, and may be a base, so it is not replaced", page.string());
  const Origin& origin = checkpoint.origin;
  std::set<std::string> inputs = files_behind(origin.content);
  inputs.insert(origin.members.begin(), origin.members.end());
  inputs.insert(origin.file);
  const auto is_page = [&](const fs::path& input) { return fs::equivalent(input, page, ignored); };
  // In a directory that is an input, anything but an earlier page may be a part of it.
  const bool is_companion = fs::equivalent(origin.file, parent_of(page), ignored) &&
                            !lower_case(page.extension()).starts_with(".htm");
  if (is_companion || std::ranges::any_of(inputs, is_page)) {
    fail(Fault::usage, "{}: belongs to the input {}, so it is not replaced", page.string(),
         origin.file);
  }
}

}  // namespace

DiffReport diff_to_page(const Checkpoint& before, const Checkpoint& after, const fs::path& page,
                        bool replace, const DiffOptions& options) {
  for (const Checkpoint* side : {&before, &after}) check_is_no_input(page, *side);
  // Made first, so that a folder that cannot be written shows before the comparison.
  OutputFile file(page, replace);
  DiffOptions complete = options;
  complete.any_change = false;
  std::vector<EqualTensor> equal;
  DiffSurvey found =
      survey(before, after, complete,
             [&](const std::string& path, std::uint64_t elements, const Distance& d) {
               equal.push_back({path, elements, d});
             });

  const std::string_view frame = page_template();
  const std::size_t mark = frame.find(kPageDataMark);
  std::string html(frame.substr(0, mark));
  PageData data(html);
  data.raw(R"({"before":)").text(short_name(before, after));
  data.raw(R"("after":)").text(short_name(after, before));
  data.raw(R"("normalized":)").raw(options.normalize ? "true," : "false,");
  if (options.tolerance) {
    data.raw(R"("tolerance":[)").number(options.tolerance->absolute);
    data.number(options.tolerance->relative).close(']');
  }
  data.raw(R"("renames":[)");
  for (const Change& change : found.report.changes) {
    if (change.kind != Kind::renamed) continue;
    data.raw("[").text(change.path).text(change.after);
    data.number(static_cast<double>(change.total)).close(']');
  }
  data.close(']').raw(R"("rows":[)");
  RowWriter(found, data).write(equal);
  data.close(']');
  html.back() = '}';
  html += frame.substr(mark + kPageDataMark.size());

  file.write(0, bytes_of(html));
  file.commit();
  return std::move(found.report);
}

}  // namespace ckpt
