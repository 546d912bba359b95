#include "plan/history.h"

#include <algorithm>
#include <cmath>

namespace metatgn {
namespace {

// Ages well under a mean gap still matter, in a burst.
constexpr float kShortestAge = 0.01f;

// Beyond this a decayed count is nothing, and its product would only be a slow denormal.
constexpr float kLongestDecay = 30;

float log_count(float count) { return count > 0 ? 0.5f * std::log(1 + count) : 0; }

float decay(float count, float rate, float age) {
  return rate * age < kLongestDecay ? count * std::exp(-rate * age) : 0;
}

}  // namespace

History::History(const Scales& scales) {
  for (int i = 0; i < kScales; ++i) rates_[i] = static_cast<float>(1 / scales[i]);
}

void History::resize(size_t nodes) {
  nodes_.resize(nodes);
  ranks_.resize(nodes);
}

uint64_t History::key(int32_t u, int32_t v) {
  return static_cast<uint64_t>(std::min(u, v)) << 32 | static_cast<uint64_t>(std::max(u, v));
}

void History::add(int32_t u, int32_t v, double stamp) {
  const size_t pair = pair_numbers_(key(u, v));
  if (pair == pairs_.size()) pairs_.emplace_back();
  count(pairs_[pair][u > v], stamp);
  meet(u, v, stamp);
  if (v != u) meet(v, u, stamp);
}

void History::count(Tally& tally, double stamp) const {
  const auto age = static_cast<float>(std::max(stamp - tally.last, 0.0));
  for (int i = 0; i < kScales; ++i) tally.decayed[i] = decay(tally.decayed[i], rates_[i], age) + 1;
  tally.last = stamp;
  ++tally.count;
}

void History::meet(int32_t node, int32_t other, double stamp) {
  auto& [tally, size, recent] = nodes_[node];
  count(tally, stamp);
  auto place = std::find(recent.begin(), recent.begin() + size, other);
  if (place == recent.begin() + size) {
    size = std::min(size + 1, kRecent);
    place = recent.begin() + size - 1;
  }
  std::copy_backward(recent.begin(), place, place + 1);
  recent[0] = other;
}

void History::describe(int32_t u, std::span<const int32_t> others, double stamp, float* features) {
  std::fill_n(features, others.size() * kFeatures, 0.0f);
  if (u < 0) return;
  const Node& source = nodes_[u];
  for (int i = 0; i < source.size; ++i) ranks_[source.recent[i]] = static_cast<uint8_t>(i + 1);
  float of_source[kTally] = {};
  describe(source.tally, stamp, of_source);

  for (size_t i = 0; i < others.size(); ++i, features += kFeatures) {
    const int32_t v = others[i];
    if (v < 0) continue;
    if (const int32_t pair = pair_numbers_.find(key(u, v)); pair >= 0) {
      describe(pairs_[pair][u > v], stamp, features);
      describe(pairs_[pair][v > u], stamp, features + kTally);
    }
    std::copy_n(of_source, kTally, features + 2 * kTally);
    describe(nodes_[v].tally, stamp, features + 3 * kTally);
    describe_neighbors(u, v, features + 4 * kTally);
  }
  for (int i = 0; i < source.size; ++i) ranks_[source.recent[i]] = 0;
}

void History::describe(const Tally& tally, double stamp, float* features) const {
  if (tally.count == 0) return;
  const auto age = static_cast<float>(std::clamp(stamp - tally.last, 0.0, 1e30));
  features[0] = 1;
  features[1] = log_count(static_cast<float>(tally.count));
  features[2] = 0.25f * std::log(kShortestAge + age) - 1;
  for (int i = 0; i < kScales; ++i)
    features[3 + i] = log_count(decay(tally.decayed[i], rates_[i], age));
}

void History::describe_neighbors(int32_t u, int32_t v, float* features) const {
  const Node &source = nodes_[u], &other = nodes_[v];
  int rank_of_source = 0, common_few = 0, common = 0, links = 0;
  for (int i = 0; i < other.size; ++i) {
    const int rank = ranks_[other.recent[i]];
    if (other.recent[i] == u) rank_of_source = i + 1;
    common += rank > 0;
    common_few += rank > 0 && rank <= kFew && i < kFew;
  }
  // Paths u - a - b - v. Where there are two id spaces, these are the shortest but for u - v.
  for (int i = 0; i < std::min(source.size, kFew); ++i) {
    for (int j = 0; j < std::min(other.size, kFew); ++j) {
      const int32_t a = source.recent[i], b = other.recent[j];
      links += a != v && b != u && pair_numbers_.find(key(a, b)) >= 0;
    }
  }
  const auto nearness = [](int rank) { return rank ? 1 / std::sqrt(static_cast<float>(rank)) : 0; };
  features[0] = nearness(ranks_[v]);
  features[1] = nearness(rank_of_source);
  features[2] = log_count(static_cast<float>(common_few));
  features[3] = log_count(static_cast<float>(common));
  features[4] = log_count(static_cast<float>(links));
}

}  // namespace metatgn
