#pragma once

#include <optional>
#include <string>
#include <vector>

#include "program/archive.h"

/// Which input sizes a graph holds for. Under others it may run, and be wrong without a sign.
namespace ckpt::train {

/// Why the program cannot take inputs of these shapes, in the order of `archive.inputs`.
std::optional<std::string> objection_to(const Archive& archive, const std::vector<Shape>& shapes);

/// Throws if there is an objection.
void check_shapes(const Archive& archive, const std::vector<Shape>& shapes);

/// The shapes that it was exported with, but for their first dimension.
std::vector<Shape> shapes_for_batch(const Archive& archive, std::int64_t size);

bool accepts_batch(const Archive& archive, std::int64_t size);

/// `wanted` if the program accepts it, and otherwise the size that it was exported with.
std::int64_t nearest_batch(const Archive& archive, std::int64_t wanted);

}  // namespace ckpt::train
