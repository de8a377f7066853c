#include "detection/assignment.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

namespace ckpt::train {
namespace {

constexpr int kNone = -1;
constexpr double kUnreached = std::numeric_limits<double>::infinity();

/// Needs at least as many columns as rows.
class Solver {
 public:
  explicit Solver(const CostMatrix& costs)
      : costs_(costs),
        row_prices_(costs.rows),
        column_of_row_(costs.rows, kNone),
        columns_(costs.columns),
        order_(costs.columns) {}

  std::vector<Pair> solve() {
    for (int row = 0; row < costs_.rows; ++row) {
      const int free_column = search_from(row);
      reprice(row, columns_[free_column].distance);
      augment(free_column);
    }
    std::vector<Pair> pairs(costs_.rows);
    for (int row = 0; row < costs_.rows; ++row) pairs[row] = {row, column_of_row_[row]};
    return pairs;
  }

 private:
  struct Column {
    double price = 0;
    int owner = kNone;
    /// Of the current search.
    int reached_from = kNone;
    double distance = kUnreached;
  };

  /// Dijkstra's search over the reduced costs, up to the nearest column that has no row.
  int search_from(int row) {
    // Backwards, so that ties fall as they do in scipy.
    std::iota(order_.rbegin(), order_.rend(), 0);
    for (Column& column : columns_) column.distance = kUnreached;
    unsettled_ = costs_.columns;
    double distance = 0;
    while (true) {
      const int place = relax(row, distance);
      std::swap(order_[place], order_[--unsettled_]);
      const Column& nearest = columns_[order_[unsettled_]];
      if (nearest.owner == kNone) return order_[unsettled_];
      row = nearest.owner;
      distance = nearest.distance;
    }
  }

  /// Tries the paths through `row`, and returns the place in `order_` of the nearest column.
  int relax(int row, double distance) {
    const float* costs = costs_.data + row * costs_.row_stride;
    const double row_price = row_prices_[row];
    double least = kUnreached;
    int nearest = 0;
    for (int place = 0; place < unsettled_; ++place) {
      Column& column = columns_[order_[place]];
      const double through_row =
          distance + costs[order_[place] * costs_.column_stride] - row_price - column.price;
      if (through_row < column.distance) {
        column.distance = through_row;
        column.reached_from = row;
      }
      // Among equals, a free column ends the search soonest.
      if (column.distance < least || (column.distance == least && column.owner == kNone)) {
        least = column.distance;
        nearest = place;
      }
    }
    return nearest;
  }

  /// Keeps every reduced cost at zero or more, and those of the pairs at zero.
  void reprice(int new_row, double path_length) {
    row_prices_[new_row] += path_length;
    for (int place = unsettled_; place < costs_.columns; ++place) {
      Column& column = columns_[order_[place]];
      const double slack = path_length - column.distance;
      column.price -= slack;
      if (column.owner != kNone) row_prices_[column.owner] += slack;
    }
  }

  void augment(int column) {
    while (column != kNone) {
      const int row = columns_[column].reached_from;
      columns_[column].owner = row;
      column = std::exchange(column_of_row_[row], column);
    }
  }

  CostMatrix costs_;
  std::vector<double> row_prices_;
  std::vector<int> column_of_row_;
  std::vector<Column> columns_;
  /// The columns, of which the search has yet to settle the first `unsettled_`.
  std::vector<int> order_;
  int unsettled_ = 0;
};

}  // namespace

std::vector<Pair> cheapest_assignment(const CostMatrix& costs) {
  if (costs.rows <= costs.columns) return Solver(costs).solve();
  std::vector<Pair> pairs =
      Solver({costs.data, costs.columns, costs.rows, costs.column_stride, costs.row_stride})
          .solve();
  for (Pair& pair : pairs) std::swap(pair.row, pair.column);
  return pairs;
}

}  // namespace ckpt::train
