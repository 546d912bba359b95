// Count features: what the events so far say about a source and each candidate, with no weights.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "counts/graph.h"
#include "counts/paths.h"
#include "counts/tally.h"

namespace metatgn {

class Counts {
 public:
  // Of the source: its three tallies, one of its distinct times, and the whole stream's pace.
  static constexpr int kOfSource = 4 * Tally::kFeatures + 4;
  // Of a candidate: its three tallies, one for each direction of the pair, places, and paths.
  static constexpr int kOfCandidate = 5 * Tally::kFeatures + 4 + Paths::kFeatures;

  // Counts decay by e over each of `scales`, which are in the unit of stamps. Each of `kinds` adds
  // a tally to the source, of the events sent; and three to a candidate, of the pair's directions
  // and of the events received.
  Counts(const std::array<double, 4>& scales, int kinds);

  int of_source() const { return kOfSource + kinds_ * Tally::kFeatures; }
  int of_candidate() const { return kOfCandidate + kinds_ * 3 * Tally::kFeatures; }

  size_t nodes() const { return nodes_.size(); }
  void resize(size_t nodes);
  // An event of a kind that is out of range counts only among all events.
  void add(int32_t u, int32_t v, double stamp, int kind);

  Undo& undo() { return undo_; }
  template <class Visit>
  void state(Visit& visit) {
    undo_.keep(0);
    visit(all_), visit(nodes_), visit(times_), visit(pairs_);
    visit(sent_by_kind_), visit(received_by_kind_), visit(pairs_by_kind_);
    graph_.state(visit), paths_.state(visit);
    resize(nodes());
  }

  void describe_source(int32_t u, double stamp, float* of_source) const;

  // Follow the paths from u. Until the next `add`, any thread may then describe its candidates, of
  // which about so many are expected. One of -1 gets zeros, as one with no events does.
  void look_from(int32_t u, double stamp, size_t candidates);
  void describe(int32_t u, std::span<const int32_t> candidates, double stamp,
                float* features) const;

 private:
  struct Node {
    Tally sent, received, met;  // the last counts first meetings
  };
  // One direction of a pair. With its source's counts at its last event, it knows its place.
  struct Direction {
    Tally tally;
    uint32_t sent = 0, times = 0;
  };
  using Pair = std::array<Direction, 2>;  // from the lower node, and from the higher

  Four rates_;
  Store<Tally> all_{1};
  Store<Node> nodes_;
  Store<Tally> times_;  // of the distinct times at which each node sent
  Store<Pair> pairs_;
  Graph graph_;
  Paths paths_;

  int kinds_;
  Store<Tally> sent_by_kind_, received_by_kind_;  // [nodes, kinds]
  Store<Tally> pairs_by_kind_;                    // [pairs, directions, kinds]
  Undo undo_;
};

}  // namespace metatgn
