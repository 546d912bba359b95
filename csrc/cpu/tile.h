// Products of a few rows with a matrix in cache. Inside the fused kernels the rows are too few, and
// too scattered, for a BLAS call to pay.
#pragma once

#include <memory>
#include <vector>

#include "cpu/kernels.h"
#include "cpu/simd.h"
#include "cpu/team.h"

namespace metatgn {
inline namespace METATGN_ISA {

constexpr int kPanel = 3;  // vectors of output columns in a panel
constexpr int64_t kPanelCols = kPanel * kLanes;
constexpr float kZeros[kPanelCols] = {};

// out[r] = start[r] + the sum over k < depth of left[r][k * left_step] * right[k]
struct Tile {
  const Vec* right;  // [depth, kPanel]
  int64_t depth, left_step;
  const float *left[kTileRows], *start[kTileRows];
  float* out[kTileRows];

  METATGN_APART void multiply(int rows, int64_t cols) const { fixed<kTileRows>(rows, cols); }

  // Each number of rows and of vectors has a loop of its own, with all its sums in registers.
  template <int Rows, int Vectors = kPanel>
  METATGN_INLINE void fixed(int rows, int64_t cols) const {
    if constexpr (Rows > 1 && Vectors == kPanel) {
      if (rows < Rows) return fixed<Rows - 1>(rows, cols);
    }
    const int64_t last = cols - (Vectors - 1) * kLanes;
    if constexpr (Vectors > 1) {
      if (last <= 0) return fixed<Rows, Vectors - 1>(rows, cols);
    }
    Vec sums[Rows][Vectors];
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 3
      for (int c = 0; c < Vectors; ++c)
        sums[r][c] = load(start[r] + c * kLanes, c + 1 < Vectors ? kLanes : last);
    }
    const Vec* line = right;
    for (int64_t k = 0, at = 0; k < depth; ++k, at += left_step, line += kPanel) {
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 3
        for (int c = 0; c < Vectors; ++c) sums[r][c] += left[r][at] * line[c];
      }
    }
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 3
      for (int c = 0; c < Vectors; ++c)
        store(out[r] + c * kLanes, sums[r][c], c + 1 < Vectors ? kLanes : last);
    }
  }

  // For each i below `count`, with its three rows given by functions of i. `cold` says that the
  // left rows are contiguous and may be in another core's cache.
  template <class Left, class Start, class Out>
  void sweep(int64_t count, int64_t cols, Left left_of, Start start_of, Out out_of,
             bool cold = false) {
    for (int64_t i = 0; cold && i < count; ++i) prefetch(left_of(i), depth);
    for (int64_t first = 0; first < count; first += kTileRows) {
      const int rows = std::min<int64_t>(kTileRows, count - first);
      for (int r = 0; r < rows; ++r) {
        left[r] = left_of(first + r), start[r] = start_of(first + r), out[r] = out_of(first + r);
        __builtin_prefetch(out[r] + cols - 1, 1), __builtin_prefetch(out[r] + cols / 3, 1);
      }
      multiply(rows, cols);
    }
  }
};

// Rows that start on a vector's boundary and are padded to whole vectors. They start uninitialised.
class Rows : public Matrix<float> {
 public:
  Rows(int64_t rows, int64_t cols)
      : Matrix{nullptr, rows, cols, blocks(cols, kLanes) * kLanes},
        cells_(new Cell[rows * step()]) {
    data = reinterpret_cast<float*>(cells_.get());
  }

  int64_t step() const { return stride / kLanes; }
  Vec* vectors(int64_t row) const { return reinterpret_cast<Vec*>((*this)[row]); }

 private:
  struct Cell {
    Vec value;
  };

  std::unique_ptr<Cell[]> cells_;
};

// The columns of one panel. Panels are as even as they can be, since a narrow one is slow.
struct Columns {
  int64_t first, count;

  static int64_t panels(int64_t cols) { return blocks(cols, kPanelCols); }

  static std::vector<Columns> all(int64_t cols) {
    std::vector<Columns> columns;
    columns.reserve(panels(cols));
    for (int64_t panel = 0; panel < panels(cols); ++panel) columns.emplace_back(cols, panel);
    return columns;
  }

  Columns(int64_t cols, int64_t panel) {
    const auto edge = [&](int64_t i) { return i * blocks(cols, kLanes) / panels(cols) * kLanes; };
    first = edge(panel), count = std::min(cols, edge(panel + 1)) - first;
  }
};

// A matrix cut into panels, each [depth, kPanel] vectors in one piece that fits in L1.
class Panels {
 public:
  Panels(int64_t count, int64_t depth) : depth_(depth), lines_(count * depth, kPanelCols) {}

  Tile tile(int64_t panel) const { return {lines_.vectors(panel * depth_), depth_, 1}; }

  void set_row(int64_t panel, int64_t k, const float* row, int64_t cols) const {
    Vec* to = lines_.vectors(panel * depth_ + k);
    for (int64_t col = 0; col < cols; col += kLanes) *to++ = load(row + col, cols - col);
  }

  // Makes `column(i)` the panel's column i, for each i below `cols`. Whole vectors are filled.
  template <class Column>
  void set_columns(int64_t panel, int64_t cols, Column column) const {
    for (int64_t col = 0; col < blocks(cols, kLanes) * kLanes; col += 4) {
      const float* from[4];
      for (int i = 0; i < 4; ++i) from[i] = column(std::min(col + i, cols - 1));
      transpose_four(from, depth_, lines_[panel * depth_] + col, kPanelCols);
    }
  }

 private:
  int64_t depth_;
  Rows lines_;
};

// Multiplies rows by one matrix, or by its transpose. Rows are given as functions of their number.
class Product {
 public:
  explicit Product(Matrix<const float> weight, bool transposed = false)
      : cols_(transposed ? weight.rows : weight.cols),
        packed_(Columns::panels(cols_), transposed ? weight.cols : weight.rows) {
    const auto panels = Columns::all(cols_);
    if (transposed) {
      for (size_t panel = 0; panel < panels.size(); ++panel) {
        const Columns& own = panels[panel];
        packed_.set_columns(panel, own.count, [&](int64_t i) { return weight[own.first + i]; });
      }
      return;
    }
    // Row by row, so that the weights are read in order. Half of them are in another core's cache.
    for (int64_t k = 0; k < weight.rows; ++k) {
      for (size_t panel = 0; panel < panels.size(); ++panel)
        packed_.set_row(panel, k, weight[k] + panels[panel].first, panels[panel].count);
    }
  }

  // out(i) = in(i) x the matrix + any bias, for each i below `count`.
  template <class In, class Out>
  void set(int64_t count, In in, Out out, const float* bias = nullptr) const {
    apply(count, in, out, [&](int64_t, int64_t col) { return bias ? bias + col : kZeros; });
  }

  // out(i) += in(i) x the matrix
  template <class In, class Out>
  void add(int64_t count, In in, Out out) const {
    apply(count, in, out, [&](int64_t i, int64_t col) { return out(i) + col; });
  }

 private:
  template <class In, class Out, class Start>
  void apply(int64_t count, In in, Out out, Start start) const {
    for (int64_t panel = 0; panel < Columns::panels(cols_); ++panel) {
      const Columns own(cols_, panel);
      packed_.tile(panel).sweep(
          count, own.count, in, [&](int64_t i) { return start(i, own.first); },
          [&](int64_t i) { return out(i) + own.first; }, panel == 0);
    }
  }

  int64_t cols_;
  Panels packed_;
};

// The rows of a matrix from `first` on, and from column `col` on, as `Product` wants them.
template <class T>
auto from(Matrix<T> matrix, int64_t first = 0, int64_t col = 0) {
  return [=](int64_t i) { return matrix[first + i] + col; };
}

inline void add_row(const float* term, int64_t size, float* sum) {
#pragma omp simd
  for (int64_t j = 0; j < size; ++j) sum[j] += term[j];
}

// Zeroes each value whose gate is not above zero.
inline void rectify(Matrix<float> values, Matrix<const float> gates) {
  for (int64_t i = 0; i < values.rows; ++i) {
    for (int64_t j = 0, left = values.cols; left > 0; j += kLanes, left -= kLanes) {
      const Vec value = load(values[i] + j, left);
      store(values[i] + j, load(gates[i] + j, left) <= 0 ? Vec{} : value, left);
    }
  }
}

// No more threads than there are chunks of rows for.
inline Launch fitted(Launch launch, int64_t rows, int64_t chunk) {
  launch.threads = std::clamp<int64_t>(blocks(rows, chunk), 1, launch.threads);
  return launch;
}

}  // namespace METATGN_ISA
}  // namespace metatgn
