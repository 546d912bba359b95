// The gradient of a weight, which is a sum over all rows of a kernel.
#pragma once

#include <optional>
#include <vector>

#include "cpu/kernels.h"
#include "cpu/tile.h"

namespace metatgn {
inline namespace METATGN_ISA {

// Each thread sums over its own rows, while they are in its cache. Only the sums cross cores.
class Gradient {
 public:
  // Rows of input are asked for so many at a time. A panel of them stays in L1.
  static constexpr int64_t kDepth = 128;

  // `d_weight` is [units, cols], and `d_bias`, if there is one, [units].
  Gradient(Launch launch, Matrix<float> d_weight, Span<float> d_bias = {})
      : d_weight_(d_weight), d_bias_(d_bias), parts_(launch.threads) {}

  // Adds the transpose of `d_out` [n, units] times the rows `input(i)` [cols].
  template <class Input>
  void add(Matrix<const float> d_out, Input input) {
    for (int64_t first = 0; first < d_out.rows; first += kDepth) {
      const float* rows[kDepth];
      const int64_t count = std::min(kDepth, d_out.rows - first);
      for (int64_t i = 0; i < count; ++i) rows[i] = input(first + i);
      add_block(d_out.part(first, count), rows);
    }
  }

  // For all threads of a team, once all have added their rows.
  void write() const;

 private:
  struct Part {
    Rows weight;  // [panels * units, kPanelCols]
    std::vector<float> bias;
  };

  void add_block(Matrix<const float> d_out, const float* const* input);

  Matrix<float> d_weight_;
  Span<float> d_bias_;
  std::vector<std::optional<Part>> parts_;  // by thread
};

}  // namespace METATGN_ISA
}  // namespace metatgn
