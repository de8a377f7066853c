#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

#include "ckpt/source.h"

namespace ckpt::train {

/// The most text that one element of a list may have.
constexpr std::size_t kJsonElementBytes = 128 << 20;

/// Gets a list's key, and some of its elements as the text of a JSON array, which it may change.
using JsonBatchHandler = std::function<void(std::string_view key, std::string& batch)>;

/// Reads a JSON object of any size in a fixed amount of memory, by cutting each list at its top
/// level into batches that a parser can take. Every list has at least one batch. Only brackets and
/// quotes are looked at here: the rest of the syntax is the parser's to check.
void split_json_lists(const Source& json, const JsonBatchHandler& handle);

}  // namespace ckpt::train
