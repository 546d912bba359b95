// Vectors of floats as wide as the instruction set that this file is compiled for. Each build of
// the CPU kernels lives in its own inline namespace, METATGN_ISA.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#ifdef __AVX2__
#include <immintrin.h>
#endif

// For a hot loop that needs every register, and would lose some to its caller if inlined.
#define METATGN_APART __attribute__((noinline))

namespace metatgn {
inline namespace METATGN_ISA {

// A tile of kTileRows x 3 sums, with its operands, fills the registers.
#if defined(__AVX512F__)
constexpr int kLanes = 16, kTileRows = 8;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kTileRows = 4;
#else
constexpr int kLanes = 4, kTileRows = 4;
#endif

using Vec = float __attribute__((vector_size(4 * kLanes), may_alias));
using IntVec = int32_t __attribute__((vector_size(4 * kLanes)));

constexpr int64_t blocks(int64_t size, int64_t block) { return (size + block - 1) / block; }

#if defined(__AVX512F__)
inline Vec load_part(const float* from, int count) {
  return _mm512_maskz_loadu_ps((1 << count) - 1, from);
}
inline void store_part(float* to, Vec value, int count) {
  _mm512_mask_storeu_ps(to, (1 << count) - 1, value);
}
#elif defined(__AVX2__)
inline Vec load_part(const float* from, int count) {
  return _mm256_maskload_ps(from, (__m256i)(IntVec{0, 1, 2, 3, 4, 5, 6, 7} < count));
}
// The masked store of AVX2 is slow on AMD.
inline void store_part(float* to, Vec value, int count) {
  __m128 part = _mm256_castps256_ps128(value);
  if (count & 4) _mm_storeu_ps(to, part), part = _mm256_extractf128_ps(value, 1), to += 4;
  if (count & 2) _mm_storeu_si64(to, (__m128i)part), part = _mm_movehl_ps(part, part), to += 2;
  if (count & 1) _mm_store_ss(to, part);
}
#else
inline Vec load_part(const float* from, int count) {
  Vec value{};
  for (int i = 0; i < count; ++i) value[i] = from[i];
  return value;
}
inline void store_part(float* to, Vec value, int count) {
  for (int i = 0; i < count; ++i) to[i] = value[i];
}
#endif

// `left` > 0 is how many floats remain in the row. Lanes past them read as zero and are not stored.
inline Vec load(const float* from, int64_t left = kLanes) {
  if (left < kLanes) return load_part(from, static_cast<int>(left));
  Vec value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

inline void store(float* to, Vec value, int64_t left = kLanes) {
  if (left < kLanes) return store_part(to, value, static_cast<int>(left));
  std::memcpy(to, &value, sizeof value);
}

inline void prefetch(const float* row, int64_t size) {
  for (int64_t i = 0; i < size; i += 64 / sizeof(float)) __builtin_prefetch(row + i);
}

// Rows are too short for a call of memcpy to pay.
inline void copy_row(const float* from, int64_t size, float* to) {
  for (int64_t i = 0; i < size; i += kLanes) store(to + i, load(from + i, size - i), size - i);
}

// to[k * step + i] = from[i][k], for each k below `size`.
inline void transpose_four(const float* const (&from)[4], int64_t size, float* to, int64_t step) {
  using Four = float __attribute__((vector_size(16), aligned(4), may_alias));
  int64_t k = 0;
  for (; k + 4 <= size; k += 4) {
    const auto four = [&](int i) { return *reinterpret_cast<const Four*>(from[i] + k); };
    const Four a = four(0), b = four(1), c = four(2), d = four(3);
    const Four pairs[] = {{a[0], b[0], a[1], b[1]},
                          {c[0], d[0], c[1], d[1]},
                          {a[2], b[2], a[3], b[3]},
                          {c[2], d[2], c[3], d[3]}};
    for (int half = 0; half < 4; half += 2) {
      const Four ab = pairs[half], cd = pairs[half + 1];
      *reinterpret_cast<Four*>(to + (k + half) * step) = Four{ab[0], ab[1], cd[0], cd[1]};
      *reinterpret_cast<Four*>(to + (k + half + 1) * step) = Four{ab[2], ab[3], cd[2], cd[3]};
    }
  }
  for (; k < size; ++k) {
    for (int i = 0; i < 4; ++i) to[k * step + i] = from[i][k];
  }
}

inline float total(Vec value) {
  float lanes[kLanes];
  store(lanes, value);
#pragma GCC unroll 4
  for (int half = kLanes / 2; half > 0; half /= 2) {
    for (int i = 0; i < half; ++i) lanes[i] += lanes[i + half];
  }
  return lanes[0];
}

// e^x = 2^n e^r with |r| <= ln(2) / 2. Saturates short of overflow and of denormals; keeps NaN.
inline Vec exponential(Vec x) {
  constexpr float kLimit = 60.0f, kRounder = 12582912.0f;
  x = x > kLimit ? Vec{} + kLimit : x;
  x = x < -kLimit ? Vec{} - kLimit : x;
  const Vec shifted = x * 1.44269504f + kRounder;  // n is now in the low bits
  const Vec n = shifted - kRounder;
  const Vec r = x - n * 0.693359375f + n * 2.12194440e-4f;
  Vec sum = r * (1.0f / 720) + 1.0f / 120;
  for (float term : {1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f}) sum = sum * r + term;
  return sum * (Vec)(((IntVec)shifted + 127) << 23);
}

}  // namespace METATGN_ISA
}  // namespace metatgn

#include "formulas.h"
