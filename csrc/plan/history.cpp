#include "plan/history.h"

#include <algorithm>
#include <cmath>

namespace metatgn {
namespace {

constexpr size_t kRecent = 32;  // neighbours that a node remembers
constexpr size_t kFew = 8;      // of those, how many lead on to a second hop
constexpr size_t kSuccessors = 16;
constexpr float kSuccessorDecay = 0.98f;  // with each later departure from the same destination

// Ages well under a mean gap still matter, in a burst.
constexpr float kShortestAge = 0.01f;

// Beyond this a decayed count is nothing, and its product would only be a slow denormal.
constexpr float kLongestDecay = 30;
constexpr float kLeastWeight = 1e-12f;

// The weight of each place in a list of recent neighbours.
const auto kByPlace = [] {
  std::array<float, kRecent> weights;
  for (size_t i = 0; i < kRecent; ++i) weights[i] = 1 / std::sqrt(static_cast<float>(i + 1));
  return weights;
}();

float log_count(float count) { return count > 0 ? 0.5f * std::log(1 + count) : 0; }

float log_age(float age) { return 0.25f * std::log(kShortestAge + age) - 1; }

float age_at(double stamp, double then) {
  return static_cast<float>(std::clamp(stamp - then, 0.0, 1e30));
}

float decay(float count, float rate, float age) {
  return rate * age < kLongestDecay ? count * std::exp(-rate * age) : 0;
}

uint64_t key(int32_t u, int32_t v) {
  return static_cast<uint64_t>(u) << 32 | static_cast<uint64_t>(v);
}

}  // namespace

History::History(const Scales& scales) {
  for (int i = 0; i < kScales; ++i) rates_[i] = static_cast<float>(1 / scales[i]);
}

void History::resize(size_t nodes) {
  nodes_.resize(nodes);
  recent_.resize(nodes);
  successors_.resize(nodes);
  near_.resize(nodes);
}

const History::Tally* History::find(int32_t u, int32_t v) const {
  const int32_t pair = pair_numbers_.find(key(u, v));
  return pair < 0 ? nullptr : &pairs_[pair];
}

void History::add(int32_t u, int32_t v, double stamp) {
  const bool first = !find(u, v) && !find(v, u);
  const size_t pair = pair_numbers_(undo_, key(u, v));
  pairs_.resize(std::max(pairs_.size(), pair + 1));
  count(pairs_.edit(undo_, pair), stamp);
  count(nodes_.edit(undo_, v).received, stamp);
  Node& source = nodes_.edit(undo_, u);
  count(source.sent, stamp);
  meet(u, v, stamp, first);
  if (v != u) meet(v, u, stamp, first);
  follow(source, v);
}

void History::count(Tally& tally, double stamp) const {
  const float age = tally.count ? age_at(stamp, tally.last) : 0;
  for (int i = 0; i < kScales; ++i) tally.decayed[i] = decay(tally.decayed[i], rates_[i], age) + 1;
  tally.span = age_at(stamp, tally.count ? tally.last - tally.span : stamp);
  tally.last = stamp;
  ++tally.count;
}

void History::meet(int32_t node, int32_t other, double stamp, bool first) {
  if (first) count(nodes_.edit(undo_, node).met, stamp);
  const auto known = recent_[node];
  size_t place = std::ranges::find(known, other) - known.begin();
  if (place == known.size()) {
    if (place < kRecent) recent_.push_back(undo_, node, other);
    place = std::min(place, kRecent - 1);
  }
  const auto recent = recent_.edit(undo_, node);
  std::shift_right(recent.begin(), recent.begin() + place + 1, 1);
  recent[0] = other;
}

// A full list gives up its lightest successor, so that its size does not follow the events.
void History::follow(Node& source, int32_t v) {
  auto& [last, before] = source.trail;
  if (last >= 0) {
    const auto successors = successors_.edit(undo_, last);
    for (auto& [node, weight] : successors)
      weight = std::max(weight * kSuccessorDecay, kLeastWeight);
    if (auto known = std::ranges::find(successors, v, &Successor::node);
        known != successors.end()) {
      known->weight += 1;
    } else if (successors.size() < kSuccessors) {
      successors_.push_back(undo_, last, {v, 1});
    } else {
      *std::ranges::min_element(successors, {}, &Successor::weight) = {v, 1};
    }
  }
  if (last != v) before = last, last = v;
}

void History::spread(int32_t u, bool clear) {
  const auto recent = recent_.last(u, kRecent);
  for (size_t i = 0; i < recent.size(); ++i) near_.at(recent[i]).direct = clear ? 0 : kByPlace[i];
  for (size_t i = 0; i < std::min(recent.size(), kFew); ++i) {
    const auto further = recent_.last(recent[i], kRecent);
    for (size_t j = 0; j < further.size(); ++j) {
      float& indirect = near_.at(further[j]).indirect;
      indirect = clear ? 0 : indirect + kByPlace[i] * kByPlace[j];
    }
  }
  near_[u].indirect = 0;
}

void History::describe(int32_t u, std::span<const int32_t> others, double stamp, float* features) {
  std::fill_n(features, others.size() * kFeatures, 0.0f);
  if (u < 0) return;
  float of_source[kOfNode] = {};
  describe(nodes_[u], stamp, of_source);
  spread(u, false);
  for (const int32_t v : others) {
    if (float* next = features; v >= 0) {
      next = describe(find(u, v), stamp, next);
      next = describe(find(v, u), stamp, next);
      next = std::copy_n(of_source, kOfNode, next);
      next = describe(nodes_[v], stamp, next);
      describe_trail(u, v, describe_neighbors(u, v, next));
    }
    features += kFeatures;
  }
  spread(u, true);
}

float* History::describe(const Tally* tally, double stamp, float* features) const {
  if (tally && tally->count) {
    const float age = age_at(stamp, tally->last);
    features[0] = 1;
    features[1] = log_count(static_cast<float>(tally->count));
    features[2] = log_age(age);
    features[3] = log_age(age + tally->span);
    for (int i = 0; i < kScales; ++i)
      features[4 + i] = log_count(decay(tally->decayed[i], rates_[i], age));
  }
  return features + kTally;
}

float* History::describe(const Node& node, double stamp, float* features) const {
  for (const Tally* tally : {&node.sent, &node.received, &node.met})
    features = describe(tally, stamp, features);
  return features;
}

// Where there are two id spaces, paths of three links are the shortest but for u - v itself.
float* History::describe_neighbors(int32_t u, int32_t v, float* features) const {
  const auto recent = recent_.last(v, kRecent);
  float back = 0, common = 0, three_links = 0;
  for (size_t i = 0; i < recent.size(); ++i) {
    if (recent[i] == u) back = kByPlace[i];
    common += near_.at(recent[i]).direct * kByPlace[i];
    three_links += near_.at(recent[i]).indirect * kByPlace[i];
  }
  for (float feature : {static_cast<float>(u == v), near_[v].direct, back}) *features++ = feature;
  for (float paths : {near_[v].indirect, common, three_links}) *features++ = log_count(8 * paths);
  return features;
}

float* History::describe_trail(int32_t u, int32_t v, float* features) const {
  for (const int32_t visited : nodes_[u].trail) {
    float own = 0, all = 1;
    if (visited >= 0) {
      for (const auto [node, weight] : successors_[visited])
        all += weight, own += node == v ? weight : 0;
    }
    *features++ = log_count(own);
    *features++ = std::sqrt(own / all);
  }
  return features;
}

}  // namespace metatgn
