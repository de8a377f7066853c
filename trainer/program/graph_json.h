#pragma once

#include <nlohmann/json_fwd.hpp>

#include "formats/allowance.h"
#include "program/archive.h"

/// The JSON of torch.export's schema 8.
namespace ckpt::train {

/// The one key of a tagged union.
std::string kind_of(const nlohmann::json& tagged);

Graph graph_from(const nlohmann::json& json);

/// Appends bytes that differ for graphs that compute differently.
void append_structure(std::string& out, const Graph& graph);

/// The dotted names of the leaves of a serialized pytree. `module` is the graph module, which knows
/// the fields of named tuples.
std::vector<std::string> leaf_names(const nlohmann::json& tree, const nlohmann::json& module,
                                    Allowance& allowance);

}  // namespace ckpt::train
