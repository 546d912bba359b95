// The tower's bookkeeping: which state feeds which update, and which states a prediction reads.
// None of it depends on the weights, so it runs ahead of the arithmetic and serves all back ends.
#pragma once

#include <cstdint>
#include <deque>
#include <limits>
#include <span>
#include <vector>

#include "plan/adjacency.h"
#include "plan/draft.h"
#include "plan/numbering.h"
#include "plan/plan.h"

namespace metatgn {

// A time has two forms. Its *tick* orders it exactly. Its *stamp* measures gaps.
using Tick = int64_t;
constexpr Tick kNever = std::numeric_limits<Tick>::min();

// One event on one level.
struct Copy {
  Tick release;
  double stamp;
  int32_t src, dst, event, level;
};

// Predictions in time order. Each reads `width` nodes, of which the first two are the event's ends.
struct Predictions {
  std::span<const Tick> ticks;
  std::span<const double> stamps;
  std::span<const int32_t> nodes;  // [predictions, width]; -1 where there is none
  size_t width;
};

struct Rules {
  int32_t levels;
  int32_t period;  // 0: no transitions
  bool cross_level;
  int32_t neighbors;
  int32_t group;       // copies fed at once, of which a state takes its last; 1: exact updates
  int32_t max_copies;  // the most that one step feeds
  bool gradient;       // plan for a backward pass, and recompute each queried node's last update
};

// Every method checks its arguments, and throws std::invalid_argument before it changes anything.
class Planner {
 public:
  explicit Planner(const Rules& rules);
  const Rules& rules() const { return rules_; }

  // Make room for nodes 0 to `nodes` - 1. The table then needs `slots()` rows.
  void grow(int64_t nodes);
  int64_t slots() const { return static_cast<int64_t>(states_.size()) * parts(); }

  // Queue copies, in order of release, for memory, for the adjacency, or both.
  void feed(std::span<const Copy> copies, bool memory, bool neighbors);

  // Plan as many of the predictions as fit in one step. If too many copies are due before the
  // first, the plan feeds the oldest of them and predicts nothing.
  Plan step(const Predictions& predictions);

  // The latest release that has been fed. Only later times can be predicted.
  Tick horizon() const { return horizon_; }
  size_t pending() const { return memory_queue_.size(); }

  // The stamp of each state, NaN if it was never updated. With the table and the pending copies,
  // this is all that a planner without gradient or transitions needs in order to go on.
  std::vector<double> stamps() const;
  void restore(std::span<const double> stamps, Tick horizon);

 private:
  struct State {
    Ref row, own, other;  // the state, and the inputs of the update that made it
    int32_t event = 0;
    double gap = 0;
    double stamp = std::numeric_limits<double>::quiet_NaN();

    bool updated() const { return stamp == stamp; }
  };
  struct Step;

  // A state takes one slot of the table, or three when its last update's inputs are kept.
  int32_t parts() const { return rules_.gradient ? 3 : 1; }
  int32_t index(int32_t node, int32_t level) const { return node * rules_.levels + level; }
  void check_node(int32_t node) const;
  void check(const Predictions& predictions) const;

  bool is_due(size_t copies, Tick now) const;
  void feed_group(Step& step);
  void feed_neighbors(Tick now);
  void settle_counters(Step& step);
  void query(Step& step, int32_t node, double stamp);
  void commit(Step& step);

  Rules rules_;
  std::vector<State> states_;  // [nodes, levels]
  std::vector<int32_t> counters_;
  Adjacency adjacency_;
  std::deque<Copy> memory_queue_, neighbor_queue_;
  Tick last_for_memory_ = kNever, last_for_neighbors_ = kNever;  // the latest releases queued
  Tick horizon_ = kNever;

  // Ends of the events predicted at `tie_`. They are counted once the whole tie is predicted.
  Indices uncounted_;
  Tick tie_ = kNever;
};

}  // namespace metatgn
