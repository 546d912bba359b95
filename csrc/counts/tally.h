// Some events in eight numbers: whether there is one, how many, how old, and how many lately.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "counts/four.h"

namespace metatgn {

inline float age_at(double stamp, double then) {
  return static_cast<float>(std::clamp(stamp - then, 0.0, 1e30));
}

// Decayed counts are kept as logarithms, which fall in a straight line. So reading one, which
// ranking does for every candidate, takes no exponential. `rates` are halvings per unit of stamps.
struct Tally {
  static constexpr int kFeatures = 8;
  static constexpr float kShortestAge = 0.01f;
  static constexpr float kLeast = -6;  // log2 of a decayed count that is as good as none

  Four log_decayed{};
  double last = 0;
  float span = 0;  // from the first event to the last
  uint32_t count = 0;

  void add(double stamp, Four rates) {
    const float age = count ? age_at(stamp, last) : 0;
    if (count) {
      const Four before = at_least(log_decayed - rates * age, -30);
      for (int i = 0; i < 4; ++i) log_decayed[i] = std::log2(1 + std::exp2(before[i]));
    }
    span = std::min(span + age, 1e30f), last = stamp, ++count;
  }

  float* describe(double stamp, Four rates, float* features) const {
    if (!count) return put(Four{}, put(Four{}, features));
    const float age = age_at(stamp, last), first_age = age + span;
    const Four sizes{2, static_cast<float>(count), kShortestAge + age, kShortestAge + first_age};
    features = put(rough_log2(sizes) * Four{1, 0.3f, 0.2f, 0.2f} - Four{0, 0, 1, 2}, features);
    return put(0.2f * (at_least(log_decayed - rates * age, kLeast) - kLeast), features);
  }
};

}  // namespace metatgn
