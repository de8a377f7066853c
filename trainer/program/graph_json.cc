#include "program/graph_json.h"

#include <nlohmann/json.hpp>

#include "ckpt/tree.h"
#include "core/bytes.h"
#include "formats/json_file.h"
#include "formats/torch_export_reader.h"

namespace ckpt::train {
namespace {

using Json = nlohmann::json;
using Kind = Argument::Kind;

Argument real_from(const Json& json) {
  // Infinity and NaN are spelled as texts.
  const double real =
      json.is_string() ? std::strtod(json.get<std::string>().c_str(), nullptr) : json.get<double>();
  return {.kind = Kind::real, .real = real};
}

Argument argument_from(const Json& json);

Argument argument_from(const std::string& tag, const Json& json) {
  static const std::map<std::string, std::string> element_tags{
      {"as_tensors", "as_tensor"},
      {"as_ints", "as_int"},
      {"as_floats", "as_float"},
      {"as_strings", "as_string"},
      {"as_bools", "as_bool"},
      {"as_sym_ints", "as_sym_int"},
      {"as_sym_bools", "as_sym_bool"},
      {"as_sym_floats", "as_sym_float"},
      {"as_int_lists", "as_ints"},
      {"as_float_lists", "as_floats"},
      {"as_nested_tensors", "as_tensors"},
      {"as_optional_tensors", "as_optional_tensor"}};
  if (const auto element = element_tags.find(tag); element != element_tags.end()) {
    Argument list{Kind::list};
    for (const Json& item : json) list.items.push_back(argument_from(element->second, item));
    return list;
  }
  if (tag.starts_with("as_sym_") || tag == "as_optional_tensor") return argument_from(json);
  if (tag == "as_tensor") return {.kind = Kind::value, .text = json.at("name")};
  if (tag == "as_name") return {.kind = Kind::value, .text = json};
  if (tag == "as_none") return {};
  if (tag == "as_int") return {Kind::integer, integer_in(json)};
  if (tag == "as_bool") return {Kind::boolean, json.get<bool>() ? 1 : 0};
  if (tag == "as_float") return real_from(json);
  if (tag == "as_string") return {.kind = Kind::string, .text = json};
  if (tag == "as_scalar_type")
    return {Kind::dtype, static_cast<int>(exported_dtype(integer_in(json)))};
  if (tag == "as_layout") return {Kind::layout, integer_in(json)};
  if (tag == "as_memory_format") return {Kind::memory_format, integer_in(json)};
  if (tag == "as_device") return {Kind::device};
  if (tag == "as_complex") {
    return {.kind = Kind::complex,
            .items = {real_from(json.at("real")), real_from(json.at("imag"))}};
  }
  if (tag == "as_graph") {
    return {.kind = Kind::graph, .graph = std::make_shared<Graph>(graph_from(json.at("graph")))};
  }
  return {.kind = Kind::other, .text = tag};
}

Argument argument_from(const Json& json) {
  const std::string kind = kind_of(json);
  return argument_from(kind, json.at(kind));
}

std::vector<Argument> arguments_from(const Json& list) {
  std::vector<Argument> arguments;
  for (const Json& item : list) arguments.push_back(argument_from(item));
  return arguments;
}

/// The stack is `key,path,class` for each enclosing module, joined by semicolons.
std::string innermost_module(const Json& metadata) {
  const std::string stack = metadata.value("nn_module_stack", "");
  const std::size_t path = stack.find(',', stack.rfind(';') + 1) + 1;
  return stack.substr(path, stack.find(',', path) - path);
}

std::int64_t example_size(const Json& size) {
  if (size.contains("as_int")) return integer_in(size.at("as_int"));
  const Json& hint = size.at("as_expr").at("hint");
  return hint.is_null() ? -1 : integer_in(hint.at("as_int"));
}

void append_structure(std::string& out, const Argument& argument) {
  append(out, static_cast<std::uint8_t>(argument.kind));
  append(out, argument.integer);
  append(out, argument.real);
  append_sized(out, argument.text);
  append<std::uint64_t>(out, argument.items.size());
  for (const Argument& item : argument.items) append_structure(out, item);
  if (argument.graph) append_structure(out, *argument.graph);
}

void collect_leaves(const Json& tree, const Json& module, const std::string& path,
                    std::size_t depth, Allowance& allowance, std::vector<std::string>& names) {
  constexpr std::size_t kMostDepth = 100;
  if (depth > kMostDepth) fail(Fault::unsupported, "its signature nests over {} deep", kMostDepth);
  allowance.spend(path.size());
  if (tree.at("type").is_null()) return names.push_back(path);
  const Json& context = tree.at("context");
  if (context.is_string()) check_nesting(context.get<std::string>(), "its signature");
  Json keys =
      context.is_string() ? Json::parse(context.get<std::string>(), nullptr, false) : context;
  if (tree.at("type") == "collections.namedtuple") {
    keys = module.at("treespec_namedtuple_fields").at(context.get<std::string>()).at("field_names");
    allowance.spend(keys.dump().size());
  }
  if (keys.is_object()) keys = keys.value("dict_context", Json());
  // A dataclass lists the fields that are set, and then those that are None.
  if (keys.is_array() && !keys.empty() && keys.front().is_array()) keys = Json(keys.front());
  const Json& children = tree.at("children_spec");
  for (std::size_t i = 0; i < children.size(); ++i) {
    const bool has_key = keys.is_array() && i < keys.size() && keys[i].is_string();
    const std::string key = has_key ? keys[i].get<std::string>() : std::to_string(i);
    collect_leaves(children.at(i), module, join_path(path, key), depth + 1, allowance, names);
  }
}

}  // namespace

std::string kind_of(const Json& tagged) {
  if (!tagged.is_object() || tagged.size() != 1) {
    fail(Fault::damaged, "an argument, input or output has no one kind");
  }
  return tagged.begin().key();
}

Graph graph_from(const Json& json) {
  Graph graph{arguments_from(json.at("inputs")), arguments_from(json.at("outputs"))};
  for (const Json& item : json.at("nodes")) {
    Node node{.target = item.at("target"),
              .outputs = arguments_from(item.at("outputs")),
              .module = innermost_module(item.at("metadata"))};
    for (const Json& input : item.at("inputs")) {
      node.inputs.emplace_back(input.at("name"), argument_from(input.at("arg")));
    }
    graph.nodes.push_back(std::move(node));
  }
  for (const auto& [name, meta] : json.at("tensor_values").items()) {
    Shape& shape = graph.example_shapes[name];
    if (meta.at("sizes").size() > limits::kDimensions) {
      fail(Fault::unsupported, "{} has more than the limit of {} dimensions", name,
           limits::kDimensions);
    }
    for (const Json& size : meta.at("sizes")) shape.push_back(example_size(size));
  }
  return graph;
}

void append_structure(std::string& out, const Graph& graph) {
  for (const Argument& input : graph.inputs) append_structure(out, input);
  for (const Node& node : graph.nodes) {
    append_sized(out, node.target);
    for (const auto& [name, argument] : node.inputs) {
      append_sized(out, name);
      append_structure(out, argument);
    }
    for (const Argument& output : node.outputs) append_structure(out, output);
  }
  for (const Argument& output : graph.outputs) append_structure(out, output);
}

std::vector<std::string> leaf_names(const Json& tree, const Json& module, Allowance& allowance) {
  std::vector<std::string> names;
  collect_leaves(tree, module, "", 0, allowance, names);
  return names;
}

}  // namespace ckpt::train
