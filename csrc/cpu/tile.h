// Products of a few gathered rows with packed weights. A wave is too small, and its rows too
// scattered, for a BLAS call to pay.
#pragma once

#include <memory>
#include <type_traits>

#include "cpu/simd.h"

namespace metatgn {
inline namespace METATGN_ISA {

constexpr int kPanel = 3;  // vectors of output columns in a panel

// A weight matrix cut into panels, each [depth, kPanel] vectors in one piece that fits in L1.
class Panels {
 public:
  Panels(int64_t count, int64_t depth) : depth_(depth), lines_(new Line[count * depth]) {}

  Vec* at(int64_t panel, int64_t k) const { return lines_[panel * depth_ + k].vectors; }

  // sums[r] = rows[r] x the panel.
  template <int Rows>
  METATGN_INLINE void multiply(int64_t panel, const float* const* rows, Vec (*sums)[kPanel]) const {
    Vec tile[Rows][kPanel] = {};
    const Line* line = &lines_[panel * depth_];
    for (int64_t k = 0; k < depth_; ++k, ++line) {
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 3
        for (int c = 0; c < kPanel; ++c) tile[r][c] += rows[r][k] * line->vectors[c];
      }
    }
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 3
      for (int c = 0; c < kPanel; ++c) sums[r][c] = tile[r][c];
    }
  }

  // The same for 1 to kTileRows rows, counted at run time.
  template <int Most = kTileRows>
  void multiply(int64_t panel, const float* const* rows, int count, Vec (*sums)[kPanel]) const {
    if constexpr (Most > 1) {
      if (count < Most) return multiply<Most - 1>(panel, rows, count, sums);
    }
    multiply<Most>(panel, rows, sums);
  }

 private:
  struct Line {
    Vec vectors[kPanel];
  };

  int64_t depth_;
  std::unique_ptr<Line[]> lines_;
};

}  // namespace METATGN_ISA
}  // namespace metatgn
