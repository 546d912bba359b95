#include "counts/counts.h"

#include <numbers>

namespace metatgn {
namespace {

Four halvings(const std::array<double, 4>& scales) {
  Four rates;
  for (int i = 0; i < 4; ++i) rates[i] = static_cast<float>(std::numbers::log2e / scales[i]);
  return rates;
}

}  // namespace

Counts::Counts(const std::array<double, 4>& scales) : rates_(halvings(scales)), paths_(rates_) {}

void Counts::resize(size_t nodes) {
  nodes_.resize(nodes);
  times_.resize(nodes);
  graph_.resize(nodes);
  paths_.resize(nodes);
}

void Counts::add(int32_t u, int32_t v, double stamp) {
  const size_t pair = graph_.add(u, v);
  if (pair == pairs_.size()) {
    pairs_.emplace_back();
    nodes_[u].met.add(stamp, rates_);
    if (v != u) nodes_[v].met.add(stamp, rates_);
  }
  if (!times_[u].count || times_[u].last != stamp) times_[u].add(stamp, rates_);
  Direction& direction = pairs_[pair][u > v];
  const bool is_duplicate = direction.tally.count && direction.tally.last == stamp;
  if (!is_duplicate) paths_.add(u, v, stamp);
  for (Tally* tally : {&direction.tally, &nodes_[u].sent, &nodes_[v].received, &all_})
    tally->add(stamp, rates_);
  direction.sent = nodes_[u].sent.count, direction.times = times_[u].count;
}

void Counts::describe_source(int32_t u, double stamp, float* of_source) const {
  const Node& source = nodes_[u];
  for (const Tally* tally : {&source.sent, &source.received, &source.met, &times_[u]})
    of_source = tally->describe(stamp, rates_, of_source);
  // The stream's pace is the age of its last event and its two shortest decayed counts. The rest of
  // its tally would only tell the time, and so mislead after training.
  float whole[Tally::kFeatures];
  all_.describe(stamp, rates_, whole);
  put(Four{whole[2], whole[4] - 2, whole[5] - 2.5f, 0}, of_source);
}

void Counts::look_from(int32_t u, double stamp, size_t candidates) {
  paths_.spread(graph_, u, stamp);
  graph_.look_from(u, candidates);
}

void Counts::describe(int32_t u, std::span<const int32_t> candidates, double stamp,
                      float* features) const {
  const Node& source = nodes_[u];
  static constexpr Pair kNeverMet{};
  for (const int32_t v : candidates) {
    if (v < 0) {
      features = std::fill_n(features, kOfCandidate, 0.0f);
      continue;
    }
    const int32_t number = graph_.pair_with(v);
    const Pair& pair = number < 0 ? kNeverMet : pairs_[number];
    const Direction &forth = pair[u > v], &back = pair[u <= v];
    const Node& node = nodes_[v];
    for (const Tally* tally : {&forth.tally, &back.tally, &node.sent, &node.received, &node.met})
      features = tally->describe(stamp, rates_, features);
    Four places{0, 0, 0, static_cast<float>(u == v)};
    if (forth.tally.count) {
      places[0] = 2 / std::sqrt(1.0f + (source.sent.count - forth.sent));
      places[1] = 2 / std::sqrt(1.0f + (times_[u].count - forth.times));
    }
    if (back.tally.count) places[2] = 2 / std::sqrt(1.0f + (node.sent.count - back.sent));
    features = paths_.describe(v, put(places, features));
  }
}

}  // namespace metatgn
