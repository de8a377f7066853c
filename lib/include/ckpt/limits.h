#pragma once

#include <cstddef>
#include <cstdint>

/// Input past one of these is refused when it is opened. docs/formats.md explains them.
namespace ckpt::limits {

constexpr std::size_t kNesting = 1000;
constexpr std::size_t kDimensions = 64;
constexpr std::uint64_t kPickleBytes = 2ULL << 30;
constexpr std::uint64_t kJsonBytes = 100'000'000;
/// How many values and path bytes shared references may add to those that a file spells out.
constexpr std::uint64_t kRepeatedValues = 5'000'000;
constexpr std::uint64_t kRepeatedPathBytes = 256ULL << 20;
/// How far views with stride 0 or overlapping strides may together outgrow their storages.
constexpr std::uint64_t kExpandedBytes = 64ULL << 30;

}  // namespace ckpt::limits
