#pragma once

#include <cstddef>
#include <cstdint>

/// Input past one of these is refused when it is opened. docs/formats.md explains them.
namespace ckpt::limits {

constexpr std::size_t kNesting = 1000;
constexpr std::size_t kDimensions = 64;
constexpr std::uint64_t kPickleBytes = 2ULL << 30;
constexpr std::uint64_t kJsonBytes = 100'000'000;
/// How far deflated metadata, which is held in memory, may outgrow its packed bytes.
constexpr std::uint64_t kInflationRatio = 64;
constexpr std::uint64_t kInflatedBytes = 4 << 20;
/// The states, and the calls made for their effect, that finish one object.
constexpr std::size_t kObjectSteps = 1000;
/// How much of its shared values a pickle may have its reader copy.
constexpr std::uint64_t kCopiesPerByte = 16;
constexpr std::uint64_t kCopiedBytes = 1 << 20;
/// How many values and path bytes shared references may add to those that a file spells out.
constexpr std::uint64_t kRepeatedValues = 5'000'000;
constexpr std::uint64_t kRepeatedPathBytes = 256ULL << 20;
/// How far views with stride 0 or overlapping strides may together outgrow their storages.
constexpr std::uint64_t kExpandedBytes = 64ULL << 30;
/// How often tensors may view each stored byte, on average, before that limit applies to them too.
constexpr std::uint64_t kViewsPerByte = 1000;

}  // namespace ckpt::limits
