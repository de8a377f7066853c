#include "support/changes.h"

#include <fmt/core.h>

#include <cmath>

#include "ckpt/text.h"
#include "support/table.h"

namespace ckpt::cli {
namespace {

using Kind = Change::Kind;

std::vector<std::string> details_of(const Change& change) {
  if (change.kind == Kind::added) return {change.after};
  if (change.kind == Kind::removed) return {change.before};
  if (change.kind == Kind::renamed) return {"-> " + change.after, counted(change.total, "value")};
  std::vector<std::string> details;
  if (!change.before.empty()) {
    details.push_back(fmt::format("{} -> {}", change.before, change.after));
  }
  if (change.distance) {
    details.push_back(fmt::format("count={}/{}", change.distance->count, change.total));
  }
  if (change.has_magnitudes) {
    const double cosine = change.distance->cosine();
    details.push_back("max_abs=" + figure(change.distance->max_abs));
    details.push_back("rel_l2=" + figure(change.distance->relative_l2()));
    details.push_back(std::isnan(cosine) ? "cosine=-" : fmt::format("cosine={:.8f}", cosine));
  }
  return details;
}

Colour colour_of(Kind kind) {
  switch (kind) {
    case Kind::added: return Colour::green;
    case Kind::removed: return Colour::red;
    case Kind::renamed: return Colour::cyan;
    default: return Colour::yellow;
  }
}

}  // namespace

Json json_of(const Change& change) {
  Json json{{"change", name(change.kind)}, {"path", change.path}};
  if (!change.before.empty()) json["before"] = change.before;
  if (!change.after.empty()) json["after"] = change.after;
  if (change.distance) json["count"] = change.distance->count;
  if (change.distance || change.kind == Kind::renamed) json["total"] = change.total;
  if (change.has_magnitudes) {
    json["max_abs"] = json_number(change.distance->max_abs);
    json["rel_l2"] = json_number(change.distance->relative_l2());
    json["cosine"] = json_number(change.distance->cosine());
  }
  return json;
}

Json json_of(const std::vector<Remark>& remarks) {
  Json json = Json::array();
  for (const Remark& remark : remarks) {
    json.push_back({{"kind", remark.kind}, {"subject", remark.subject}, {"detail", remark.detail}});
  }
  return json;
}

std::string summary_of_writing(const std::string& output, const std::vector<Remark>& remarks) {
  constexpr std::size_t kShown = 8;
  std::string lacks;
  std::size_t count = 0;
  for (const Remark& remark : remarks) {
    if (remark.kind != "left-out" && remark.kind != "dropped") continue;
    if (count++ < kShown) lacks += (lacks.empty() ? ", without " : ", ") + remark.subject;
  }
  return "wrote " + output + lacks +
         (count > kShown ? fmt::format(" and {} more", count - kShown) : "");
}

void print_remarks(const std::vector<Remark>& remarks) {
  Table table;
  for (const Remark& remark : remarks) {
    table.add({{remark.kind, Colour::cyan}, {remark.subject}, {remark.detail}});
  }
  table.print();
}

void print_changes(const std::vector<Change>& changes) {
  Table table;
  for (const Change& change : changes) {
    const std::vector<std::string> details = details_of(change);
    std::vector<Cell> cells{{name(change.kind), colour_of(change.kind)}, {change.path}};
    for (const std::string& detail : details) cells.push_back({detail});
    table.add(cells);
  }
  table.print();
}

}  // namespace ckpt::cli
