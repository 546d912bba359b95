#include "cpu/gradients.h"

namespace metatgn {
inline namespace METATGN_ISA {

void Gradient::add_block(Matrix<const float> d_out, const float* const* input) {
  const int64_t units = d_weight_.rows, panels = Columns::panels(d_weight_.cols);
  std::optional<Part>& part = parts_[team::rank()];
  const bool fresh = !part;
  if (fresh) part = Part{Rows(panels * units, kPanelCols), std::vector<float>(d_bias_.size)};
  for (int64_t i = 0; d_bias_.size && i < d_out.rows; ++i)
    add_row(d_out[i], units, part->bias.data());

  const Panels packed(1, d_out.rows);
  Tile tile = packed.tile(0);
  tile.left_step = d_out.stride;
  for (int64_t panel = 0; panel < panels; ++panel) {
    const Columns own(d_weight_.cols, panel);
    for (int64_t i = 0; i < d_out.rows; ++i) packed.set_row(0, i, input[i] + own.first, own.count);
    const auto sum = from(part->weight, panel * units);
    tile.sweep(
        units, blocks(own.count, kLanes) * kLanes, [&](int64_t unit) { return d_out.data + unit; },
        [&](int64_t unit) { return fresh ? kZeros : sum(unit); }, sum);
  }
}

void Gradient::write() const {
  const int64_t units = d_weight_.rows;
  team::own_part(0, units, units, [&](int64_t first, int64_t count) {
    const int64_t end = first + count;
    const auto panels = Columns::all(d_weight_.cols);
    // Row by row, so that the stores are in order and the processor fetches their lines ahead.
    for (int64_t unit = first; unit < end; ++unit) {
      for (size_t panel = 0; panel < panels.size(); ++panel) {
        const Columns& own = panels[panel];
        for (int64_t col = 0; col < own.count; col += kLanes) {
          Vec sum{};
          for (const auto& part : parts_) {
            if (part) sum += load(part->weight[panel * units + unit] + col);
          }
          store(d_weight_[unit] + own.first + col, sum, own.count - col);
        }
      }
    }
    for (int64_t unit = first; d_bias_.size && unit < end; ++unit) {
      d_bias_[unit] = 0;
      for (const auto& part : parts_) d_bias_[unit] += part ? part->bias[unit] : 0;
    }
  });
}

}  // namespace METATGN_ISA
}  // namespace metatgn
