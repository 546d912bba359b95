#pragma once

#include <vector>

#include "cpu/kernels.h"
#include "cpu/simd.h"

namespace metatgn {
inline namespace METATGN_ISA {

class TimeEncoder {
 public:
  explicit TimeEncoder(Span<const double> frequencies)
      : size_(frequencies.size), padded_(blocks(size_, kLanes) * kLanes) {
    std::copy_n(frequencies.data, size_, padded_.begin());
  }

  void operator()(double gap, float* encoded) const {
    const double* frequencies = padded_.data();
    for (int64_t i = 0, size = size_; i < size; i += kLanes) {
      float fractions[kLanes];
#pragma omp simd
      for (int lane = 0; lane < kLanes; ++lane) {
        fractions[lane] = static_cast<float>(fraction_of_turn(gap * frequencies[i + lane]));
      }
      store(encoded + i, cosine_of_turn(load(fractions)), size - i);
    }
  }

 private:
  int64_t size_;
  std::vector<double> padded_;
};

}  // namespace METATGN_ISA
}  // namespace metatgn
