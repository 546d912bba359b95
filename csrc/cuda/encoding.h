#pragma once

#include "cuda/threads.h"

namespace metatgn::cuda {

__device__ inline float encoded(double gap, double frequency) {
  return cosine_of_turn(static_cast<float>(fraction_of_turn(gap * frequency)));
}

}  // namespace metatgn::cuda
