// What every kernel is written with: a thread's place, sums over lanes, and guarded indices.
#pragma once

#include <cuda_runtime.h>

#include <cmath>

#include "../kernels.h"

namespace metatgn {
__host__ __device__ inline float exponential(float x) { return expf(x); }
}  // namespace metatgn

#include "formulas.h"

namespace metatgn::cuda {

extern __shared__ float shared_floats[];

constexpr int kLanes = 32;

constexpr int64_t blocks(int64_t size, int64_t block) { return (size + block - 1) / block; }

__device__ inline int lane() { return threadIdx.x % kLanes; }
__device__ inline int warp() { return threadIdx.x / kLanes; }

// Share the cells of a [rows, cols] array among all threads of the grid.
template <class Visit>
__device__ void each_cell(int64_t rows, int64_t cols, Visit visit) {
  const int64_t threads = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < rows * cols; i += threads) {
    visit(i / cols, i % cols);
  }
}

// The value of the lane whose number differs from this one's by `bit`. The whole warp must call.
__device__ inline float exchange(float value, int bit) {
  return __shfl_xor_sync(0xffffffff, value, bit);
}

// The sum over `count` lanes that lie `spacing` apart, given to each of them.
__device__ inline float total(float value, int count = kLanes, int spacing = 1) {
#pragma unroll
  for (int bit = spacing; bit < spacing * count; bit *= 2) value += exchange(value, bit);
  return value;
}

// The host cannot check an index without waiting for the GPU, so each is checked where it is used.
// One outside [0, end) aborts the launch, as it does in torch's own kernels.
__device__ inline int32_t checked(int32_t index, int64_t end) {
  if (index < 0 || index >= end) __trap();
  return index;
}

struct Range {
  int64_t first, end;
};

// Piece `i` of [0, size), which `offsets` cut into pieces.
__device__ inline Range piece(Span<const int32_t> offsets, int64_t i, int64_t size) {
  const int64_t end = checked(offsets[i + 1], size + 1);
  return {checked(offsets[i], end + 1), end};
}

// The sum of term(position), in the plan's order, over the positions in [0, end) that read a row.
// Rows past the lists have none. Several terms are fetched at once, so their loads overlap.
template <class Term>
__device__ float sum_over_readers(const ReaderLists& readers, int64_t row, int64_t end, Term term) {
  constexpr int kAtOnce = 8;
  if (row + 1 >= readers.offsets.size) return 0;
  const Range list = piece(readers.offsets, row, readers.positions.size);
  float sum = 0;
  for (int64_t first = list.first; first < list.end; first += kAtOnce) {
    int32_t positions[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      positions[i] = readers.positions[first + i < list.end ? first + i : first];
    }
#pragma unroll
    for (int32_t position : positions) checked(position, end);
    float terms[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) terms[i] = term(positions[i]);
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) sum += first + i < list.end ? terms[i] : 0;
  }
  return sum;
}

}  // namespace metatgn::cuda
