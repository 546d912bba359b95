// Weighted counts of the short paths from one node to all others, with bounded work for hubs.
#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "counts/four.h"
#include "counts/graph.h"
#include "counts/sparse.h"

namespace metatgn {

// A *peer* of u has met one of u's latest neighbours, so two links lead to it. A third leads on in
// two ways: to what it met just before or after that neighbour, and, if it is among the peers most
// like u, to all that it has lately met.
class Paths {
 public:
  static constexpr int kFeatures = 16;

  explicit Paths(Four rates) : rates_(rates) {}

  void resize(size_t nodes);
  void add(Undo& undo, int32_t u, int32_t v, double stamp);

  template <class Visitor>
  void state(Visitor& visit) {
    visit(sequences_), visit(dropped_);
  }

  // Count the paths from `u`, for `describe` to read.
  void spread(const Graph& graph, int32_t u, double stamp);
  float* describe(int32_t v, float* features) const;

 private:
  // An event in a node's sequence. `twin` is its position in the other end's.
  struct Visit {
    int32_t node;
    uint32_t twin;
    float stamp;
  };
  // The paths that reach a node.
  struct Reach {
    // Two links: with a short memory of u's neighbours, with a long one, and by age at two scales.
    Four peer{};
    // In peers' sequences: right after u's last neighbour; then soon after, soon before, and around
    // any of its latest.
    Four window{};
    // Right after u's last two neighbours, and its last three; soon after the last in u's own past;
    // and around any of its latest, weighted by how like u the peer is.
    Four matched{};
    // From the most similar peers, weighted as `peer` is, but the third by similarity.
    Four similar{};
  };

  uint32_t events(int32_t node) const { return dropped_[node] + sequences_.size(node); }
  void push(Undo& undo, int32_t node, Visit visit);
  void find_latest(int32_t u);
  void reach_peers(const Graph& graph, int32_t u, float stamp);
  void reach_from_similar(const Graph& graph);
  void reach_windows(const Graph& graph, int32_t u);

  Four rates_;
  Lists<Visit> sequences_;   // each node's latest events, in either direction
  Store<uint32_t> dropped_;  // how many came before those

  std::vector<Visit> latest_;  // the distinct neighbours of u, newest first
  std::vector<std::pair<float, int32_t>> by_similarity_;
  Sparse<Reach> reach_;
};

}  // namespace metatgn
