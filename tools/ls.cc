#include <fmt/format.h>

#include <cmath>

#include "ckpt/listing.h"
#include "ckpt/measure.h"
#include "ckpt/pack.h"
#include "ckpt/recipe.h"
#include "ckpt/text.h"
#include "support/command.h"
#include "support/json.h"
#include "support/table.h"

namespace ckpt::cli {
namespace {

struct Settings {
  std::string input;
  std::vector<std::string> globs;
  bool all = false;
  bool stats = false;
  bool tree = false;
  bool recipe = false;
  unsigned depth = 0;
};

bool has_statistics(const Entry& entry) {
  return entry.node() != nullptr && !entry.node()->special && is_number(entry.node()->tensor.dtype);
}

/// Min, max, mean and std, which are NaN where there is no finite value.
std::array<double, 4> figures_of(const Moments& moments) {
  if (moments.count == 0) return {NAN, NAN, NAN, NAN};
  return {moments.min, moments.max, moments.mean, moments.deviation()};
}

Json json_of(Value value) {
  switch (value.kind()) {
    case Value::Kind::none: return nullptr;
    case Value::Kind::boolean: return value.integer() != 0;
    case Value::Kind::integer: return value.integer();
    case Value::Kind::real:
      return std::isnan(value.real()) ? Json("nan") : json_number(value.real());
    default: return value.is_string() ? std::string(value.text()) : repr(value);
  }
}

Json json_of(const Entry& entry, const Statistics* stats) {
  const TensorNode* node = entry.node();
  if (node == nullptr) {
    return {
        {"path", entry.path}, {"type", type_name(*entry.slot)}, {"value", json_of(*entry.slot)}};
  }
  Json json{{"path", entry.path},
            {"dtype", name(node->tensor.dtype)},
            {"shape", node->tensor.shape},
            {"bytes", data_bytes(*node)}};
  if (node->special) json["layout"] = name(node->special->layout);
  if (stats != nullptr) {
    const auto [min, max, mean, deviation] = figures_of(stats->finite);
    json.update({{"min", min},
                 {"max", max},
                 {"mean", mean},
                 {"std", deviation},
                 {"nan", stats->non_finite.nans},
                 {"inf", stats->non_finite.infs}});
  }
  return json;
}

void add_row(Table& table, const Entry& entry, bool shows_stats, const Statistics* stats) {
  const TensorNode* node = entry.node();
  if (node == nullptr) {
    return table.add({{entry.path}, {type_name(*entry.slot), Colour::yellow}, {repr(*entry.slot)}});
  }
  const std::string shape = to_string(node->tensor.shape);
  const fmt::format_int bytes(data_bytes(*node));
  std::array<Cell, 10> cells{{{entry.path},
                              {name(node->tensor.dtype), Colour::cyan},
                              {shape},
                              {bytes.c_str(), Colour::plain, true}}};
  if (!shows_stats) return table.add(std::span(cells).first(4));

  std::array<std::string, 6> texts{"-", "-", "-", "-", "-", "-"};
  if (stats != nullptr) {
    std::ranges::transform(figures_of(stats->finite), texts.begin(), figure);
    texts[4] = std::to_string(stats->non_finite.nans);
    texts[5] = std::to_string(stats->non_finite.infs);
  }
  for (std::size_t i = 0; i < texts.size(); ++i) {
    const bool is_alarm = i >= 4 && texts[i] != "0" && stats != nullptr;
    cells[4 + i] = {texts[i], is_alarm ? Colour::red : Colour::plain, true};
  }
  table.add(cells);
}

std::vector<Cell> header(std::vector<Cell> texts, std::initializer_list<std::string_view> numbers) {
  for (const std::string_view title : numbers) texts.push_back({title, Colour::plain, true});
  return texts;
}

void print_entries(const std::vector<Entry>& entries, bool shows_stats, const Command& command) {
  std::vector<Tensor> measured;
  for (const Entry& entry : entries) {
    if (shows_stats && has_statistics(entry)) measured.push_back(entry.node()->tensor);
  }
  const std::vector<Statistics> results = statistics(measured, command.run_options());
  const Statistics* next = results.data();
  std::vector<Cell> titles = header({{"path"}, {"dtype"}, {"shape"}}, {"bytes"});
  Table table(shows_stats ? header(titles, {"min", "max", "mean", "std", "nan", "inf"}) : titles);
  JsonArray array;
  for (const Entry& entry : entries) {
    const Statistics* stats = shows_stats && has_statistics(entry) ? next++ : nullptr;
    command.json() ? array.add(json_of(entry, stats)) : add_row(table, entry, shows_stats, stats);
  }
  command.json() ? array.close() : table.print();
}

void print_tree(const std::vector<Totals>& subtrees, bool json) {
  Table table(header({{"path"}}, {"tensors", "parameters", "bytes"}));
  JsonArray array;
  for (const Totals& totals : subtrees) {
    if (json) {
      array.add({{"path", totals.path},
                 {"tensors", totals.tensors},
                 {"parameters", totals.parameters},
                 {"bytes", totals.bytes}});
      continue;
    }
    const std::string indented =
        std::string(2 * (totals.depth - 1), ' ') +
        totals.path.substr(totals.depth == 1 ? 0 : totals.path.rfind('.') + 1);
    table.add({{output_is_terminal() ? indented : totals.path,
                totals.depth == 1 ? Colour::bold : Colour::plain},
               {std::to_string(totals.tensors), Colour::plain, true},
               {std::to_string(totals.parameters), Colour::plain, true},
               {std::to_string(totals.bytes), Colour::plain, true}});
  }
  json ? array.close() : table.print();
}

Status print_recipe(const Checkpoint& checkpoint) {
  const std::optional<Recipe> recipe = recipe_of(checkpoint);
  if (!recipe) throw Error(Fault::refused, checkpoint.origin.file + ": it has no recipe");
  print_json(Json::parse(to_json(*recipe)));
  return kYes;
}

Status list(const Settings& settings, const Command& command) {
  const bool is_tree = settings.tree || settings.depth > 0;
  if (is_tree && (settings.stats || settings.all)) {
    throw Error(Fault::usage, "--tree does not go with --stats or --all");
  }
  const Checkpoint checkpoint = open(settings.input);
  if (settings.recipe) return print_recipe(checkpoint);
  std::vector<Entry> entries =
      settings.all ? list_values(checkpoint.root()) : list_tensors(checkpoint.root());
  if (!settings.globs.empty()) entries = matching(checkpoint, std::move(entries), settings.globs);

  if (is_tree) {
    print_tree(subtree_totals(entries, settings.depth > 0 ? settings.depth : SIZE_MAX),
               command.json());
  } else {
    print_entries(entries, settings.stats, command);
  }
  if (entries.empty() && !settings.globs.empty()) {
    print_warning(fmt::format("{}: nothing matches {}", checkpoint.name(),
                              fmt::join(settings.globs, " or ")));
  } else if (output_is_terminal()) {
    Totals all;
    for (const Entry& entry : entries) {
      if (entry.node() != nullptr) all.add(*entry.node());
    }
    print_summary(fmt::format("{}, {}, {} ({}{})", counted(all.tensors, "tensor"),
                              counted(all.parameters, "parameter"), human_bytes(all.bytes),
                              name(checkpoint.origin.format),
                              is_pack(checkpoint.origin.file) ? ", packed" : ""));
  }
  return kYes;
}

}  // namespace
}  // namespace ckpt::cli

int main(int argc, char** argv) {
  ckpt::cli::Settings settings;
  ckpt::cli::Command command("ckpt-ls", "List the tensors of a checkpoint.");
  command.argument("CKPT", settings.input, "The checkpoint");
  command.arguments("GLOB", settings.globs, "List only the paths or keys that match", false);
  command.flag("-a,--all", settings.all, "List the other values too");
  command.flag("--stats", settings.stats, "Add min, max, mean, std, and NaN and Inf counts");
  command.flag("--tree", settings.tree, "Sum tensors, parameters and bytes by subtree");
  command.option("--depth", "N", settings.depth, "Like --tree, down to N levels");
  command.flag("--recipe", settings.recipe, "Print how ckpt-merge made the file");
  return command.run(argc, argv, [&] { return list(settings, command); });
}
