#include "counts/paths.h"

#include <algorithm>

namespace metatgn {
namespace {

constexpr size_t kKept = 256;  // a sequence keeps at least so many events, and at most twice

constexpr size_t kLatest = 24;    // distinct neighbours of u from which paths go on
constexpr size_t kScanned = 96;   // events of u in which those are sought
constexpr size_t kVisitors = 64;  // events of each, which lead to the peers

constexpr size_t kSimilar = 48;    // peers from which paths go on
constexpr size_t kOfSimilar = 64;  // neighbours of each that they reach

constexpr size_t kWindowed = 6;  // neighbours of u around which peers' sequences are read
constexpr size_t kWindows = 48;  // for each of them; the last has kKept
constexpr size_t kWindow = 6;    // events on either side

// So that one strong path is about as large in every count, and a weak one is still seen.
constexpr float kPeerScale = 50, kWindowScale = 200;
constexpr Four kMatchedScale{4, 4, 4, 1600};

float rounded(double stamp) { return static_cast<float>(std::clamp(stamp, -1e30, 1e30)); }

}  // namespace

void Paths::resize(size_t nodes) {
  sequences_.resize(nodes);
  dropped_.resize(nodes);
  reach_.resize(nodes);
}

void Paths::add(Undo& undo, int32_t u, int32_t v, double stamp) {
  if (u == v) return;
  const uint32_t position = events(u);
  push(undo, u, {v, events(v), rounded(stamp)});
  push(undo, v, {u, position, rounded(stamp)});
}

void Paths::push(Undo& undo, int32_t node, Visit visit) {
  if (sequences_.size(node) == 2 * kKept) {
    sequences_.keep_last(undo, node, kKept);
    dropped_.edit(undo, node) += kKept;
  }
  sequences_.push_back(undo, node, visit);
}

void Paths::spread(const Graph& graph, int32_t u, double stamp) {
  reach_.clear();
  find_latest(u);
  reach_peers(graph, u, rounded(stamp));
  reach_from_similar(graph);
  reach_windows(graph, u);
}

void Paths::find_latest(int32_t u) {
  latest_.clear();
  const auto visits = sequences_.last(u, kScanned);
  for (auto visit = visits.rbegin(); visit != visits.rend() && latest_.size() < kLatest; ++visit) {
    if (std::ranges::find(latest_, visit->node, &Visit::node) == latest_.end())
      latest_.push_back(*visit);
  }
}

void Paths::reach_peers(const Graph& graph, int32_t u, float stamp) {
  const Four rates{0, 0, rates_[0], rates_[2]};
  const auto faded = [&](Four weight, const Visit& visit) {
    return weight / (1 + rates * std::max(stamp - visit.stamp, 0.0f));
  };
  Four by_place{1, 1, 1, 1};
  for (const Visit& neighbor : latest_) {
    const Four weight = faded(by_place * graph.degree_weight(neighbor.node), neighbor);
    for (const Visit& visit : sequences_.last(neighbor.node, kVisitors)) {
      if (visit.node != u) reach_.at(visit.node).peer += faded(weight, visit);
    }
    by_place *= Four{0.6f, 0.92f, 1, 1};
  }
}

void Paths::reach_from_similar(const Graph& graph) {
  by_similarity_.clear();
  for (const int32_t node : reach_.nodes()) {
    const Four peer = reach_[node].peer;
    const float similarity = (0.5f * peer[0] + peer[1]) * graph.degree_weight(node);
    by_similarity_.push_back({-similarity, static_cast<int32_t>(by_similarity_.size())});
  }
  // Of equally similar peers, those reached first are taken, whatever their numbers.
  const size_t count = std::min(by_similarity_.size(), kSimilar);
  std::ranges::partial_sort(by_similarity_, by_similarity_.begin() + count);
  for (const auto& [negated, position] : std::span(by_similarity_).first(count)) {
    const int32_t peer = reach_.nodes()[position];
    Four weight = reach_[peer].peer;
    weight[2] = weight[1] * -negated;
    weight *= graph.degree_weight(peer);
    for (const auto& link : graph.newest(peer, kOfSimilar)) reach_.at(link.node).similar += weight;
  }
}

void Paths::reach_windows(const Graph& graph, int32_t u) {
  const auto own = sequences_[u];
  const int32_t second_last = own.size() > 1 ? own[own.size() - 2].node : -1;
  const int32_t third_last = own.size() > 2 ? own[own.size() - 3].node : -1;
  Four by_place{1, 1, 1, 1};
  for (size_t place = 0; place < std::min(latest_.size(), kWindowed); ++place) {
    const bool is_last = place == 0;
    const auto visits = sequences_.last(latest_[place].node, is_last ? kKept : kWindows);
    const Four weight = by_place / (visits.size() + 4.0f);
    for (const Visit& visit : visits) {
      const auto theirs = sequences_[visit.node];
      const size_t at = size_t{visit.twin} - dropped_[visit.node];
      if (at >= theirs.size()) continue;  // It is among those dropped.
      const bool two_match = is_last && at > 0 && theirs[at - 1].node == second_last;
      const bool three_match = two_match && at > 1 && theirs[at - 2].node == third_last;
      const float is_own = is_last && visit.node == u;
      const float alike = reach_[visit.node].peer[1] * graph.degree_weight(visit.node) * weight[1];
      for (size_t distance = 1; distance <= kWindow; ++distance) {
        const float near = 1.0f / distance, is_next = distance == 1;
        if (at + distance < theirs.size()) {
          Reach& after = reach_.at(theirs[at + distance].node);
          after.window += weight * Four{is_next, near, 0, 0.25f};
          after.matched +=
              Four{two_match * is_next, three_match * is_next, is_own * near, alike * near};
        }
        if (at >= distance && visit.node != u) {
          Reach& before = reach_.at(theirs[at - distance].node);
          before.window += weight * Four{0, 0, near, 0.25f};
          before.matched += Four{0, 0, 0, alike * near};
        }
      }
    }
    by_place *= Four{0, 0.6f, 0.6f, 0.9f};
  }
}

float* Paths::describe(int32_t v, float* features) const {
  const auto& [peer, window, matched, similar] = reach_[v];
  for (const Four paths :
       {peer * kPeerScale, window * kWindowScale, matched * kMatchedScale, similar * kPeerScale})
    features = put(0.3f * rough_log2(1 + paths), features);
  return features;
}

}  // namespace metatgn
