// The gradients of a kernel's weights, which are sums over all its rows.
#pragma once

#include <vector>

#include "cpu/kernels.h"

namespace metatgn {
inline namespace METATGN_ISA {

// d_weight = the transpose of d_out, times the input of each of its rows.
struct WeightGradient {
  Matrix<float> d_weight;     // out [units, cols]
  Matrix<const float> d_out;  // [n, units]
  Matrix<const float> input;  // [any, cols]
  Matrix<const int32_t> index{};  // if given, its first column names the n rows of `input`

  // A bias is a weight on an input of 1.
  static WeightGradient of_bias(Span<float> d_bias, Matrix<const float> d_out);
};

// For all threads of a parallel region. Each sum is made by one of them, in the order of its rows.
void sum_gradients(const std::vector<WeightGradient>& gradients);

}  // namespace METATGN_ISA
}  // namespace metatgn
