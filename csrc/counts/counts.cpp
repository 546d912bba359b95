#include "counts/counts.h"

#include <numbers>

#include "require.h"

namespace metatgn {
namespace {

Four halvings(const std::array<double, 4>& scales) {
  Four rates;
  for (int i = 0; i < 4; ++i) rates[i] = static_cast<float>(std::numbers::log2e / scales[i]);
  return rates;
}

}  // namespace

Counts::Counts(const std::array<double, 4>& scales, int kinds)
    : rates_(halvings(scales)), paths_(rates_), kinds_(kinds) {
  require(kinds >= 0, "kinds must not be negative");
}

void Counts::resize(size_t nodes) {
  nodes_.resize(nodes);
  times_.resize(nodes);
  graph_.resize(nodes);
  paths_.resize(nodes);
  sent_by_kind_.resize(nodes * kinds_);
  received_by_kind_.resize(nodes * kinds_);
}

void Counts::add(int32_t u, int32_t v, double stamp, int kind) {
  const size_t pair = graph_.add(undo_, u, v);
  if (pair >= pairs_.size()) {
    pairs_.resize(pair + 1);
    pairs_by_kind_.resize(pairs_.size() * 2 * kinds_);
  }
  Node &source = nodes_.edit(undo_, u), &destination = nodes_.edit(undo_, v);
  Pair& both = pairs_.edit(undo_, pair);
  if (!both[0].tally.count && !both[1].tally.count) {
    source.met.add(stamp, rates_);
    if (v != u) destination.met.add(stamp, rates_);
  }
  if (!times_[u].count || times_[u].last != stamp) times_.edit(undo_, u).add(stamp, rates_);
  Direction& direction = both[u > v];
  const bool is_duplicate = direction.tally.count && direction.tally.last == stamp;
  if (!is_duplicate) paths_.add(undo_, u, v, stamp);
  for (Tally* tally : {&direction.tally, &source.sent, &destination.received, &all_.edit(undo_, 0)})
    tally->add(stamp, rates_);
  direction.sent = source.sent.count, direction.times = times_[u].count;
  if (kind < 0 || kind >= kinds_) return;
  sent_by_kind_.edit(undo_, size_t{1} * u * kinds_ + kind).add(stamp, rates_);
  received_by_kind_.edit(undo_, size_t{1} * v * kinds_ + kind).add(stamp, rates_);
  pairs_by_kind_.edit(undo_, (2 * pair + (u > v)) * kinds_ + kind).add(stamp, rates_);
}

void Counts::describe_source(int32_t u, double stamp, float* of_source) const {
  const Node& source = nodes_[u];
  for (const Tally* tally : {&source.sent, &source.received, &source.met, &times_[u]})
    of_source = tally->describe(stamp, rates_, of_source);
  // The stream's pace is the age of its last event and its two shortest decayed counts. The rest of
  // its tally would only tell the time, and so mislead after training.
  float whole[Tally::kFeatures];
  all_[0].describe(stamp, rates_, whole);
  of_source = put(Four{whole[2], whole[4] - 2, whole[5] - 2.5f, 0}, of_source);
  for (int kind = 0; kind < kinds_; ++kind)
    of_source = sent_by_kind_[size_t{1} * u * kinds_ + kind].describe(stamp, rates_, of_source);
}

void Counts::look_from(int32_t u, double stamp, size_t candidates) {
  paths_.spread(graph_, u, stamp);
  graph_.look_from(u, candidates);
}

void Counts::describe(int32_t u, std::span<const int32_t> candidates, double stamp,
                      float* features) const {
  const Node& source = nodes_[u];
  static constexpr Pair kNeverMet{};
  static constexpr Tally kNoEvents{};
  for (const int32_t v : candidates) {
    if (v < 0) {
      features = std::fill_n(features, of_candidate(), 0.0f);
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
    for (int kind = 0; kind < kinds_; ++kind) {
      for (const bool from_higher : {u > v, u <= v}) {
        const size_t at = (size_t{2} * number + from_higher) * kinds_ + kind;
        features = (number < 0 ? kNoEvents : pairs_by_kind_[at]).describe(stamp, rates_, features);
      }
      features = received_by_kind_[size_t{1} * v * kinds_ + kind].describe(stamp, rates_, features);
    }
  }
}

}  // namespace metatgn
