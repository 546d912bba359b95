// History features: what the events so far say about a pair of nodes, by counting alone.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "plan/numbering.h"

namespace metatgn {

class History {
 public:
  static constexpr int kScales = 3;
  using Scales = std::array<double, kScales>;

  // For u to v, v to u, u and v, a tally of six: whether seen, log count, log age of the last
  // event, and three decayed counts. Then the rank of each among the other's recent neighbours,
  // their common neighbours among the last few and among all recent, and the links between theirs.
  static constexpr int kTally = 3 + kScales, kFeatures = 4 * kTally + 5;

  // Counts decay by e over each of `scales`, which are in the unit of stamps.
  explicit History(const Scales& scales);

  void resize(size_t nodes);
  void add(int32_t u, int32_t v, double stamp);

  // kFeatures numbers for `u` and each of `others`. They are all zero where a node is -1.
  void describe(int32_t u, std::span<const int32_t> others, double stamp, float* features);

 private:
  static constexpr int kRecent = 32, kFew = 8;

  struct Tally {
    double last = 0;
    uint32_t count = 0;
    std::array<float, kScales> decayed{};
  };
  struct Node {
    Tally tally;
    int32_t size = 0;
    std::array<int32_t, kRecent> recent;  // distinct neighbours, newest first
  };

  static uint64_t key(int32_t u, int32_t v);
  void count(Tally& tally, double stamp) const;
  void meet(int32_t node, int32_t other, double stamp);
  void describe(const Tally& tally, double stamp, float* features) const;
  void describe_neighbors(int32_t u, int32_t v, float* features) const;

  std::array<float, kScales> rates_;
  std::vector<Node> nodes_;
  Numbering<uint64_t> pair_numbers_;
  std::deque<std::array<Tally, 2>> pairs_;  // from the lower node to the higher, and back
  std::vector<uint8_t> ranks_;  // within `describe`, 1 + each node's place among u's recent ones
};

}  // namespace metatgn
