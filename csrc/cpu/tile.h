// Products of a few rows with a matrix in cache. Inside the fused kernels the rows are too few, and
// too scattered, for a BLAS call to pay.
#pragma once

#include <memory>
#include <vector>

#include "cpu/kernels.h"
#include "cpu/simd.h"

namespace metatgn {
inline namespace METATGN_ISA {

constexpr int kPanel = 3;  // vectors of output columns in a panel

using Sums = Vec[kTileRows][kPanel];

// sums[r][c] = the sum over k < depth of left[r][k * left_step] * right[k * right_step + c]
struct Tile {
  const float* left[kTileRows];
  int64_t left_step;
  const Vec* right;
  int64_t right_step, depth;

  METATGN_APART void multiply(int rows, int cols, Sums& sums) const {
    fixed<kTileRows>(rows, cols, sums);
  }

  // Each number of rows and of columns has a loop of its own, with all its sums in registers.
  template <int Rows, int Cols = kPanel>
  METATGN_INLINE void fixed(int rows, int cols, Sums& sums) const {
    if constexpr (Rows > 1 && Cols == kPanel) {
      if (rows < Rows) return fixed<Rows - 1>(rows, cols, sums);
    }
    if constexpr (Cols > 1) {
      if (cols < Cols) return fixed<Rows, Cols - 1>(rows, cols, sums);
    }
    Vec tile[Rows][Cols] = {};
    const Vec* line = right;
    for (int64_t k = 0, at = 0; k < depth; ++k, at += left_step, line += right_step) {
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 3
        for (int c = 0; c < Cols; ++c) tile[r][c] += left[r][at] * line[c];
      }
    }
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 3
      for (int c = 0; c < Cols; ++c) sums[r][c] = tile[r][c];
    }
  }
};

// Rows that start on a vector's boundary and are padded to whole vectors. They start uninitialised.
class Rows {
 public:
  Rows(int64_t rows, int64_t cols) : step_(blocks(cols, kLanes)), cells_(new Cell[rows * step_]) {}

  int64_t step() const { return step_; }
  Vec* vectors(int64_t row) const { return reinterpret_cast<Vec*>(cells_.get() + row * step_); }
  float* operator[](int64_t row) const { return reinterpret_cast<float*>(vectors(row)); }

 private:
  struct Cell {
    Vec value;
  };

  int64_t step_;
  std::unique_ptr<Cell[]> cells_;
};

// A matrix cut into panels, each [depth, kPanel] vectors in one piece that fits in L1.
class Panels {
 public:
  Panels(int64_t count, int64_t depth) : depth_(depth), lines_(count * depth, kPanel * kLanes) {}

  Vec* at(int64_t panel, int64_t k) const { return lines_.vectors(panel * depth_ + k); }

  // sums[r] = row(r) x the first `cols` vectors of the panel, for each r below `count`.
  template <class Row>
  void multiply(int64_t panel, int count, Row row, Sums& sums, int cols = kPanel) const {
    Tile tile{{}, 1, at(panel, 0), kPanel, depth_};
    for (int r = 0; r < count; ++r) tile.left[r] = row(r);
    tile.multiply(count, cols, sums);
  }

 private:
  int64_t depth_;
  Rows lines_;
};

enum class Result { kSet, kAdd };

// Puts a tile's sums in out(r), from column `first` of `cols`.
template <class Out>
void put(const Sums& sums, int count, int64_t first, int64_t cols, Out out, Result result) {
  for (int r = 0; r < count; ++r) {
    float* to = out(r) + first;
    int64_t left = cols - first;
    for (int c = 0; c < kPanel && left > 0; ++c, to += kLanes, left -= kLanes) {
      store(to, result == Result::kAdd ? sums[r][c] + load(to, left) : sums[r][c], left);
    }
  }
}

// Multiplies rows by one matrix, or by its transpose.
class Product {
 public:
  explicit Product(Matrix<const float> weight, bool transposed = false)
      : cols_(transposed ? weight.rows : weight.cols),
        packed_(blocks(cols_, kPanel * kLanes), transposed ? weight.cols : weight.rows) {
    const int64_t depth = transposed ? weight.cols : weight.rows;
    for (int64_t col = 0; col < cols_; col += kLanes) {
      Vec* to = packed_.at(col / kLanes / kPanel, 0) + col / kLanes % kPanel;
      for (int64_t k = 0; k < depth; ++k)
        to[k * kPanel] = transposed ? Vec{} : load(weight[k] + col, cols_ - col);
      for (int64_t i = col; transposed && i < std::min(col + kLanes, cols_); ++i) {
        float* lane = reinterpret_cast<float*>(to) + (i - col);
        for (int64_t k = 0; k < depth; ++k) lane[k * kPanel * kLanes] = weight[i][k];
      }
    }
  }

  // out(r) = in(r) x the matrix, for each r below `count`.
  template <class In, class Out>
  void apply(int64_t count, In in, Out out, Result result = Result::kSet) const {
    for (int64_t col = 0, panel = 0; col < cols_; col += kPanel * kLanes, ++panel) {
      for (int64_t first = 0; first < count; first += kTileRows) {
        const int rows = std::min<int64_t>(kTileRows, count - first);
        Sums sums;
        packed_.multiply(
            panel, rows, [&](int r) { return in(first + r); }, sums, blocks(cols_ - col, kLanes));
        put(sums, rows, col, cols_, [&](int r) { return out(first + r); }, result);
      }
    }
  }

 private:
  int64_t cols_;
  Panels packed_;
};

// One head's rows of the key and value matrices, packed for the two directions of a pass.
struct Head {
  int64_t first_unit, units;
  Product widen;   // from the head's units to the width of a neighbour
  Product narrow;  // and back

  // Units are divided among heads as torch.tensor_split does it.
  static std::vector<Head> pack(Matrix<const float> widening, Matrix<const float> narrowing,
                                int64_t count) {
    std::vector<Head> heads;
    for (int64_t head = 0, first = 0; head < count; ++head) {
      const int64_t units = widening.rows / count + (head < widening.rows % count);
      const auto part = [&](Matrix<const float> weight) {
        return Matrix<const float>{weight[first], units, weight.cols, weight.stride};
      };
      heads.push_back({first, units, Product(part(widening)), Product(part(narrowing), true)});
      first += units;
    }
    return heads;
  }
};

// Shares [first, end) among the threads of a parallel region, and calls visit(first, count) on
// pieces of at most `most`. A thread's pieces are adjacent, so that two cores seldom write to one
// cache line.
template <class Visit>
void share(int64_t first, int64_t end, int64_t most, Launch launch, Visit visit) {
  const int64_t each = blocks(end - first, launch.threads);
#pragma omp for schedule(static, 1)
  for (int thread = 0; thread < launch.threads; ++thread) {
    const int64_t own_end = std::min(end, first + (thread + 1) * each);
    for (int64_t at = first + thread * each; at < own_end; at += most)
      visit(at, std::min(most, own_end - at));
  }
}

}  // namespace METATGN_ISA
}  // namespace metatgn
