#include "metrics.h"

#include <nlohmann/json.hpp>

namespace ckpt::train {

std::string serialized(const std::vector<Metrics>& rows) {
  std::string bytes;
  nlohmann::json::to_cbor(rows, bytes);
  return bytes;
}

std::vector<Metrics> summed(const std::vector<std::string>& parts) {
  std::vector<Metrics> sums;
  for (const std::string& part : parts) {
    const auto rows = nlohmann::json::from_cbor(part).get<std::vector<Metrics>>();
    sums.resize(rows.size());
    for (std::size_t i = 0; i < rows.size(); ++i) add_weighted(sums[i], rows[i], 1);
  }
  return sums;
}

}  // namespace ckpt::train
