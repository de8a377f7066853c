#include "run/events.h"

#include <isa-l/crc.h>

#include <bit>
#include <chrono>

#include "core/bytes.h"

namespace ckpt::train {
namespace {

/// A protocol buffer, by field number.
struct Message {
  void varint(std::uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
    bytes += static_cast<char>(value);
  }
  Message& integer(unsigned field, std::uint64_t value) {
    varint(field << 3);
    varint(value);
    return *this;
  }
  Message& text(unsigned field, std::string_view value) {
    varint(field << 3 | 2);
    varint(value.size());
    bytes += value;
    return *this;
  }
  template <typename Real>
  Message& real(unsigned field, Real value) {
    varint(field << 3 | (sizeof value == 8 ? 1 : 5));
    append(bytes, value);
    return *this;
  }

  std::string bytes;
};

enum EventField { kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5, kSessionLog = 7 };
enum ValueField { kTag = 1, kSimpleValue = 2 };

Message event_at(std::int64_t step) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  return Message().real(kWallTime, now.count()).integer(kStep, step);
}

/// A TFRecord follows each part by its masked CRC-32C.
std::string checked(std::string part) {
  const std::uint32_t crc = ~crc32_iscsi(reinterpret_cast<unsigned char*>(part.data()),
                                         static_cast<int>(part.size()), ~0U);
  append<std::uint32_t>(part, std::rotr(crc, 15) + 0xA282EAD8);
  return part;
}

std::string record(const Message& event) {
  std::string length;
  append<std::uint64_t>(length, event.bytes.size());
  return checked(length) + checked(event.bytes);
}

}  // namespace

std::string opening_events(std::int64_t first_step) {
  constexpr unsigned kStatus = 1;
  constexpr unsigned kStart = 1;
  return record(event_at(0).text(kFileVersion, "brain.Event:2")) +
         record(event_at(first_step).text(kSessionLog, Message().integer(kStatus, kStart).bytes));
}

std::string scalar_event(std::int64_t step, const Metrics& scalars) {
  constexpr unsigned kValue = 1;
  Message summary;
  for (const auto& [tag, value] : scalars) {
    summary.text(kValue,
                 Message().text(kTag, tag).real(kSimpleValue, static_cast<float>(value)).bytes);
  }
  return record(event_at(step).text(kSummary, summary.bytes));
}

}  // namespace ckpt::train
