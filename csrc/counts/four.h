// Four floats that are computed at once, on any processor.
#pragma once

#include <cstdint>
#include <cstring>

namespace metatgn {

using Four = float __attribute__((vector_size(16)));

inline Four at_least(Four values, float least) { return values > least ? values : Four{} + least; }

// log2 of positive numbers, to within 0.008: the exponent, and a parabola through the mantissa.
inline Four rough_log2(Four values) {
  using Bits = int32_t __attribute__((vector_size(16)));
  const Bits bits = (Bits)values;
  const Four mantissa = (Four)((bits & 0x007FFFFF) | 0x3F800000) - 1.0f;
  const Four exponent = __builtin_convertvector((bits >> 23) - 127, Four);
  return exponent + mantissa * (1.3466f - 0.3466f * mantissa);
}

// Returns where the next values go.
inline float* put(Four values, float* to) {
  std::memcpy(to, &values, sizeof values);
  return to + 4;
}

}  // namespace metatgn
