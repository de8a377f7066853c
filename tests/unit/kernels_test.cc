#include <algorithm>
#include <cmath>

#include "ckpt/tensor.h"
#include "core/bytes.h"
#include "kernels/convert.h"
#include "kernels/reduce.h"
#include "support.h"

namespace ckpt::test {
namespace {

std::string gather_plainly(const Tensor& tensor, const std::string& storage) {
  std::string out;
  for (std::uint64_t element = 0; element < tensor.numel(); ++element) {
    std::uint64_t rest = element;
    std::uint64_t at = tensor.offset;
    for (std::size_t dim = tensor.shape.size(); dim-- > 0; rest /= tensor.shape[dim]) {
      at += rest % tensor.shape[dim] * tensor.strides[dim];
    }
    out.append(storage, at * width(tensor.dtype), width(tensor.dtype));
  }
  return out;
}

Tensor random_view(Random& random, std::size_t largest) {
  constexpr std::array kDtypes{DType::uint8, DType::float16, DType::float32, DType::int64,
                               DType::complex128};
  Tensor tensor{.dtype = kDtypes.at(random.up_to(4)),
                .shape = Shape(1 + random.up_to(3)),
                .offset = static_cast<std::int64_t>(random.up_to(5))};
  const auto side =
      static_cast<std::size_t>(std::pow(largest, 1.0 / static_cast<double>(tensor.shape.size())));
  Shape padded;
  for (std::int64_t& size : tensor.shape) {
    size = static_cast<std::int64_t>(1 + random.up_to(random.up_to(3) == 0 ? 3 : 2 * side));
    padded.push_back(size +
                     (random.up_to(3) == 0 ? static_cast<std::int64_t>(random.up_to(side)) : 0));
  }
  tensor.strides = row_major_strides(padded);
  for (std::int64_t& stride : tensor.strides) {
    const std::size_t kind = random.up_to(9);
    stride = kind == 0 ? 0 : kind == 1 ? 1 : kind == 2 ? 2 * stride : stride;
  }
  std::vector<std::size_t> order = tensor.storage_order();
  std::shuffle(order.begin(), order.end(), random.engine());
  return tensor.permuted(order);
}

TEST_CASE("any view reads as a plain loop reads it") {
  Random random(5);
  for (int round = 0; round < 400; ++round) {
    Tensor tensor = random_view(random, round % 10 == 0 ? 200000 : 2000);
    const std::string storage = random.bytes(tensor.extent().end);
    tensor.storage = std::make_shared<Storage>(Storage{memory_source(storage), tensor.dtype});
    INFO(to_string(tensor.shape), " with strides ", to_string(tensor.strides));
    const std::string expected = gather_plainly(tensor, storage);
    REQUIRE((read_all(values(tensor)) == expected));
    REQUIRE((read_all(values(compacted(tensor))) == expected));
    REQUIRE(compacted(tensor).storage->bytes->size() == expected.size());

    const std::size_t first = random.up_to(tensor.numel() - 1);
    const std::size_t count = random.up_to(tensor.numel() - first);
    const std::size_t unit = width(tensor.dtype);
    REQUIRE((peek(*values(tensor), first * unit, count * unit) ==
             expected.substr(first * unit, count * unit)));
  }
}

TEST_CASE("every finite code of a narrow float survives a trip through float32") {
  for (const DType dtype :
       {DType::float16, DType::bfloat16, DType::float8_e4m3fn, DType::float8_e4m3fnuz,
        DType::float8_e5m2, DType::float8_e5m2fnuz, DType::float8_e8m0fnu}) {
    std::size_t finite = 0;
    const std::uint32_t codes = 1U << (8 * width(dtype));
    for (std::uint32_t code = 0; code < codes; ++code) {
      const Bytes stored = std::as_bytes(std::span(&code, 1)).first(width(dtype));
      float wide = 0;
      decode(dtype, stored.data(), std::span(&wide, 1));
      if (!std::isfinite(wide)) continue;
      ++finite;
      std::uint32_t again = 0;
      REQUIRE(convert(DType::float32, std::as_bytes(std::span(&wide, 1)), dtype,
                      std::as_writable_bytes(std::span(&again, 1))));
      REQUIRE(again == code);
    }
    CHECK(finite > codes * 9 / 10);
  }
}

TEST_CASE("reductions agree with plain loops, with and without NaN and Inf") {
  Random random(6);
  std::normal_distribution<float> normal(3, 2);
  for (int round = 0; round < 60; ++round) {
    std::vector<float> a(2 + random.up_to(9000));
    for (float& x : a) x = normal(random.engine());
    std::vector<float> b = a;
    for (float& x : b) x += random.up_to(2) == 0 ? normal(random.engine()) : 0;
    if (round % 2 == 1) {
      a.push_back(NAN);
      b.push_back(NAN);
      a.insert(a.begin(), -INFINITY);
      b.insert(b.begin(), -INFINITY);
    }
    Distance plain;
    std::size_t beyond = 0;
    double sum = 0;
    for (std::size_t i = 0; i < a.size(); ++i) {
      if (!std::isfinite(a[i])) continue;
      const double x = a[i];
      const double y = b[i];
      plain.add({x != y ? 1U : 0U, std::abs(y - x), x * x, y * y, x * y, (y - x) * (y - x)});
      beyond += std::abs(y - x) > 1 + 0.25 * std::abs(y) ? 1 : 0;
      sum += x;
    }
    const Bytes bytes_a = std::as_bytes(std::span(a));
    const Bytes bytes_b = std::as_bytes(std::span(b));
    const Distance fast = distance_of(DType::float32, bytes_a, bytes_b, std::nullopt);
    CHECK(fast.count == plain.count);
    CHECK(fast.max_abs == plain.max_abs);
    CHECK(fast.relative_l2() == doctest::Approx(plain.relative_l2()).epsilon(1e-12));
    CHECK(fast.cosine() == doctest::Approx(plain.cosine()).epsilon(1e-12));
    CHECK(distance_of(DType::float32, bytes_a, bytes_b, Tolerance{1, 0.25}).count == beyond);

    const Statistics stats = statistics_of(DType::float32, bytes_a);
    const auto count = static_cast<double>(stats.finite.count);
    CHECK(stats.finite.count == a.size() - 2 * (round % 2));
    CHECK(stats.finite.mean == doctest::Approx(sum / count).epsilon(1e-12));
    CHECK(stats.finite.scatter == doctest::Approx(plain.sum_aa - sum * sum / count).epsilon(1e-9));
    CHECK(stats.non_finite.nans == round % 2);
    CHECK(count_non_finite(DType::float32, bytes_a).infs == round % 2);
  }
}

}  // namespace
}  // namespace ckpt::test
