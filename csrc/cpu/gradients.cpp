#include "cpu/gradients.h"

#include "cpu/tile.h"

namespace metatgn {
inline namespace METATGN_ISA {
namespace {

constexpr int64_t kDepth = 1024 / kLanes;  // rows of the input in a panel, which stays in L1
constexpr int64_t kGroup = 3;  // panels that meet those rows of `d_out` while they are in L2

void sum_group(const WeightGradient& gradient, int64_t first_panel, const Panels& packed) {
  const auto& [d_weight, d_out, input, index] = gradient;
  const int64_t end_panel = std::min(first_panel + kGroup, Columns::panels(input.cols));
  for (int64_t first = 0; first == 0 || first < d_out.rows; first += kDepth) {
    for (int64_t panel = first_panel; panel < end_panel; ++panel) {
      const Columns own(input.cols, panel);
      Tile tile = packed.tile(0);
      tile.depth = std::min(kDepth, d_out.rows - first), tile.left_step = d_out.stride;
      for (int64_t k = 0; k < tile.depth; ++k) {
        const int64_t row = index.data ? index[first + k][0] : first + k;
        packed.set_row(0, k, input[row] + own.first, own.count);
      }
      const float* left = d_out[first];
      const auto sum = from(d_weight, 0, own.first);
      tile.sweep(
          d_out.cols, own.count, [&](int64_t unit) { return left + unit; },
          [&](int64_t unit) { return first ? sum(unit) : kZeros; }, sum);
    }
  }
}

}  // namespace

WeightGradient WeightGradient::of_bias(Span<float> d_bias, Matrix<const float> d_out) {
  static constexpr float kOne = 1;
  return {{d_bias.data, 1, d_bias.size, 0}, {&kOne, d_out.rows, 1, 0}, d_out};
}

void sum_gradients(const std::vector<WeightGradient>& gradients) {
  const Panels packed(1, kDepth);
  for (const WeightGradient& gradient : gradients) {
#pragma omp for schedule(dynamic) nowait
    for (int64_t panel = 0; panel < Columns::panels(gradient.input.cols); panel += kGroup)
      sum_group(gradient, panel, packed);
  }
}

}  // namespace METATGN_ISA
}  // namespace metatgn
