// Products of a few gathered rows with packed weights. A wave is too small, and its rows too
// scattered, for a BLAS call to pay.
#pragma once

#include <memory>

#include "cpu/kernels.h"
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
    const Line* line = lines_.get() + panel * depth_;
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

enum class Result { kSet, kAdd };

// Multiplies up to kTileRows rows at a time by one matrix, or by its transpose.
class Product {
 public:
  explicit Product(Matrix<const float> weight, bool transposed = false)
      : cols_(transposed ? weight.rows : weight.cols),
        packed_(panels(), transposed ? weight.cols : weight.rows) {
    for (int64_t col = 0; col < panels() * kPanel * kLanes; col += kLanes) {
      for (int64_t k = 0; k < (transposed ? weight.cols : weight.rows); ++k) {
        Vec value{};
        if (transposed) {
          for (int64_t i = col; i < std::min(col + kLanes, cols_); ++i)
            value[i - col] = weight[i][k];
        } else if (col < cols_) {
          value = load(weight[k] + col, cols_ - col);
        }
        packed_.at(col / kLanes / kPanel, k)[col / kLanes % kPanel] = value;
      }
    }
  }

  int64_t panels() const { return blocks(cols_, kPanel * kLanes); }

  // One panel of the columns of out(r) = in(r) x the matrix, for each r below `count`.
  template <class In, class Out>
  void apply(int64_t panel, int count, In in, Out out, Result result) const {
    const float* rows[kTileRows];
    for (int r = 0; r < count; ++r) rows[r] = in(r);
    Vec sums[kTileRows][kPanel];
    packed_.multiply(panel, rows, count, sums);
    for (int c = 0; c < kPanel; ++c) {
      const int64_t col = (panel * kPanel + c) * kLanes, left = cols_ - col;
      for (int r = 0; r < count && left > 0; ++r) {
        float* to = out(r) + col;
        store(to, result == Result::kAdd ? sums[r][c] + load(to, left) : sums[r][c], left);
      }
    }
  }

  // All the columns.
  template <class In, class Out>
  void apply(int count, In in, Out out, Result result = Result::kSet) const {
    for (int64_t panel = 0; panel < panels(); ++panel) apply(panel, count, in, out, result);
  }

 private:
  int64_t cols_;
  Panels packed_;
};

}  // namespace METATGN_ISA
}  // namespace metatgn
