// History features: what the events so far say about a pair of nodes, by counting alone.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "plan/numbering.h"
#include "state/lists.h"

namespace metatgn {

class History {
 public:
  static constexpr int kScales = 3;
  using Scales = std::array<double, kScales>;

  // A tally: whether there was an event, their number, the age of the last and of the first, and
  // their decayed numbers. There is one for u to v, one for v to u, and three for each node. Then
  // come what their recent neighbours say, and what usually follows u's last destinations.
  static constexpr int kTally = 4 + kScales, kOfNode = 3 * kTally, kOfNeighbors = 6, kTrail = 2;
  static constexpr int kFeatures = 2 * kTally + 2 * kOfNode + kOfNeighbors + 2 * kTrail;

  // Counts decay by e over each of `scales`, which are in the unit of stamps.
  explicit History(const Scales& scales);

  void resize(size_t nodes);
  void add(int32_t u, int32_t v, double stamp);

  Undo& undo() { return undo_; }
  template <class Visit>
  void state(Visit& visit) {
    visit(nodes_), visit(recent_), visit(successors_), pair_numbers_.state(visit), visit(pairs_);
    near_.resize(nodes_.size());
  }

  // kFeatures numbers for `u` and each of `others`. They are all zero where a node is -1.
  void describe(int32_t u, std::span<const int32_t> others, double stamp, float* features);

 private:
  struct Tally {
    double last = 0;
    float span = 0;  // from the first event to the last
    uint32_t count = 0;
    std::array<float, kScales> decayed{};
  };
  struct Successor {
    int32_t node;
    float weight;
  };
  struct Node {
    Tally sent, received, met;                  // the last counts first meetings
    std::array<int32_t, kTrail> trail{-1, -1};  // its last distinct destinations, newest first
  };
  // Within `describe`, how near a node is to u in one hop and in two.
  struct Nearness {
    float direct = 0, indirect = 0;
  };

  const Tally* find(int32_t u, int32_t v) const;
  void count(Tally& tally, double stamp) const;
  void meet(int32_t node, int32_t other, double stamp, bool first);
  void follow(Node& source, int32_t v);
  void spread(int32_t u, bool clear);

  // Each returns where the next feature goes.
  float* describe(const Tally* tally, double stamp, float* features) const;
  float* describe(const Node& node, double stamp, float* features) const;
  float* describe_neighbors(int32_t u, int32_t v, float* features) const;
  float* describe_trail(int32_t u, int32_t v, float* features) const;

  std::array<float, kScales> rates_;
  Store<Node> nodes_;
  Lists<int32_t> recent_;        // each node's distinct neighbours, newest first
  Lists<Successor> successors_;  // where sources went after each destination
  Numbering<uint64_t> pair_numbers_;
  Store<Tally> pairs_;
  std::vector<Nearness> near_;
  Undo undo_;
};

}  // namespace metatgn
