#include "counts/baselines.h"

#include <cmath>

namespace metatgn {
namespace {

constexpr size_t kPast = 50;     // events of a source; the oldest weighs under 1%
constexpr size_t kReach = 2000;  // sources of a destination, which bounds the work for a hub
constexpr float kRepeatScale = 300;
constexpr size_t kWindows[] = {500, 2000, 10000};

// The graph keeps the two roles apart, even where a node can have either.
int32_t as_source(int32_t node) { return 2 * node; }
int32_t as_destination(int32_t node) { return 2 * node + 1; }

}  // namespace

float Baselines::Repeats::decayed_at(uint32_t sent_now) const {
  return decayed * std::exp(-std::min((sent_now - sent) / kRepeatScale, 50.0f));
}

void Baselines::resize(size_t nodes) {
  past_.resize(nodes);
  sent_.resize(nodes);
  popularity_.resize(nodes);
  graph_.resize(2 * nodes);
  own_.resize(2 * nodes);
  peers_.resize(2 * nodes);
}

void Baselines::add(int32_t u, int32_t v, double, int) {
  const size_t pair = graph_.add(undo_, as_source(u), as_destination(v));
  if (pair == repeats_.size()) repeats_.emplace_back();
  Repeats& repeats = repeats_[pair];
  ++sent_[u];
  repeats = {repeats.decayed_at(sent_[u]) + 1, repeats.count + 1, sent_[u]};

  auto& past = past_[u];
  if (past.size() == 2 * kPast) past.erase(past.begin(), past.begin() + kPast);
  past.push_back(v);

  latest_.push_front(v);
  popularity_[v] += 1;
  for (int i = 0; i < 3; ++i) {
    if (latest_.size() > kWindows[i]) popularity_[latest_[kWindows[i]]][i] -= 1;
  }
  if (latest_.size() > kWindows[2]) latest_.pop_back();
}

void Baselines::look_from(int32_t u, double, size_t candidates) {
  graph_.look_from(as_source(u), candidates);
  own_.clear();
  peers_.clear();
  const auto& past = past_[u];
  Four weight{1, 1, 0, 0};
  for (size_t place = 0; place < std::min(past.size(), kPast); ++place) {
    own_.at(as_destination(past[past.size() - 1 - place])) += weight;
    weight *= Four{std::exp(-1 / 2.0f), std::exp(-1 / 10.0f), 0, 0};
  }
  for (const int32_t item : own_.nodes()) {
    const Four share = own_[item] * graph_.degree_weight(item);
    for (const auto& link : graph_.newest(item, kReach)) peers_.at(link.node) += share;
  }
  for (const int32_t peer : peers_.nodes()) peers_.at(peer) *= graph_.degree_weight(peer);
}

void Baselines::describe(int32_t u, std::span<const int32_t> candidates, double,
                         float* features) const {
  for (const int32_t v : candidates) {
    if (v < 0) {
      features = std::fill_n(features, kOfCandidate, 0.0f);
      continue;
    }
    const int32_t item = as_destination(v);
    Four paths{};
    for (const auto& link : graph_.newest(item, kReach)) paths += peers_[link.node];
    paths *= graph_.degree_weight(item);
    const int32_t pair = graph_.pair_with(item);
    if (pair >= 0) paths[2] = repeats_[pair].decayed_at(sent_[u]), paths[3] = repeats_[pair].count;
    features = put(paths, features);
    features = put(popularity_[v], features);
  }
}

}  // namespace metatgn
