#include "cpu/gradients.h"

#include "cpu/tile.h"

namespace metatgn {
inline namespace METATGN_ISA {
namespace {

constexpr int64_t kDepth = 1024 / kLanes;  // rows of the input in a panel, which stays in L1
constexpr int64_t kGroup = 3;  // panels that meet those rows of `d_out` while they are in L2

void prefetch(const float* row, int64_t size) {
  for (int64_t i = 0; i < size + 15; i += 16) __builtin_prefetch(row + std::min(i, size - 1), 0, 2);
}

void sum_group(const WeightGradient& gradient, int64_t first_panel, const Panels& packed) {
  const Matrix<const float> d_out = gradient.d_out;
  const int64_t cols = gradient.input.cols, units = d_out.cols;
  const int64_t panels = std::min(kGroup, Columns::panels(cols) - first_panel);
  const int64_t first_col = Columns(cols, first_panel).first;
  const auto input = [&](int64_t i) {
    return gradient.input[gradient.index.data ? gradient.index[i][0] : i];
  };
  // The operands are seldom in this core's cache, so the next rows are fetched between tiles.
  const int64_t each = blocks(kDepth, panels * std::max<int64_t>(blocks(units, kTileRows), 1));
  for (int64_t first = 0; first == 0 || first < d_out.rows; first += kDepth) {
    int64_t ahead = first + kDepth;
    const int64_t end = std::min(ahead + kDepth, d_out.rows);
    for (int64_t panel = first_panel; panel < first_panel + panels; ++panel) {
      const Columns own(cols, panel);
      Tile tile = packed.tile(0);
      tile.depth = std::min(kDepth, d_out.rows - first), tile.left_step = d_out.stride;
      for (int64_t k = 0; k < tile.depth; ++k)
        packed.set_row(0, k, input(first + k) + own.first, own.count);
      for (int64_t unit = 0; unit < units; unit += kTileRows) {
        for (const int64_t stop = std::min(ahead + each, end); ahead < stop; ++ahead) {
          prefetch(d_out[ahead], units);
          prefetch(input(ahead) + first_col, std::min(kGroup * kPanelCols, cols - first_col));
        }
        const auto sum = from(gradient.d_weight, unit, own.first);
        tile.sweep(
            std::min<int64_t>(kTileRows, units - unit), own.count,
            [&](int64_t i) { return d_out[first] + unit + i; },
            [&](int64_t i) { return first ? sum(i) : kZeros; }, sum);
      }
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
