// The tower's bookkeeping: which state feeds which update, and which states a prediction reads.
// None of it depends on the weights, so it runs ahead of the arithmetic and serves all back ends.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "plan/adjacency.h"
#include "plan/copy.h"
#include "plan/draft.h"
#include "plan/history.h"
#include "plan/plan.h"
#include "state/store.h"

namespace metatgn {

// Predictions in time order. Each reads `width` nodes, of which the first two are the event's ends.
struct Predictions {
  std::span<const Tick> ticks;
  std::span<const double> stamps;
  std::span<const int32_t> nodes;  // [predictions, width]; -1 where there is none
  size_t width;
};

// Who reads neighbours.
enum class NeighborMode {
  kQueries,
  kUpdates,  // an update reads those of its other end, on the level from which it reads that end
  kTwoHops,  // there is no memory, and an update stands for a node's first layer of attention
};

struct Rules {
  int32_t levels;
  int32_t period;  // 0: no transitions
  bool cross_level;
  int32_t neighbors;
  NeighborMode neighbor_mode;
  int32_t batch;       // events fed at once, of which a state takes its last; 0: exact updates
  int32_t max_copies;  // the most that one step feeds
  bool gradient;       // plan for a backward pass, and recompute each queried node's last update
  std::optional<History::Scales> history;
  bool sources_only;  // only a prediction's first node is a query; both ends count for transitions
};

// Which part of the planner a feed is for.
enum class FeedTarget { kMemory, kNeighbors, kHistory };

// Every method checks its arguments, and throws std::invalid_argument before it changes anything.
class Planner {
 public:
  explicit Planner(const Rules& rules);

  // Make room for nodes 0 to `nodes` - 1. The table then needs `slots()` rows.
  void grow(int64_t nodes);
  int64_t slots() const { return static_cast<int64_t>(states_.size()) * parts(); }

  // Queue copies, which are in order of release.
  void feed(std::span<const Copy> copies, FeedTarget target);

  // Bring the adjacency and the history up to `now`, as a prediction at that time would.
  void release(Tick now) { release_neighbors(now), release_history(now); }

  // Plan as many of the predictions as fit in one step. If too many copies are due before the
  // first, the plan feeds the oldest of them and predicts nothing.
  Plan step(const Predictions& predictions, int threads);

  // The history features of a step's predictions, with no plan: [predictions, width - 1, features].
  std::vector<float> describe(const Predictions& predictions);
  int32_t history_features() const { return history_ ? History::kFeatures : 0; }

  // How many of a prediction's nodes are queries.
  size_t queries(size_t width) const {
    return rules_.sources_only ? std::min<size_t>(width, 1) : width;
  }

  // The latest release that has been fed. Only later times can be predicted.
  Tick horizon() const { return std::max(horizon_, history_horizon_); }
  size_t pending() const { return for_memory_.copies.size(); }

  // How far it has come, by `FeedTarget`: the copies taken, and then the two horizons.
  using Position = std::array<int64_t, 5>;
  Position position() const;
  // Empties the queues, which are then to be fed from that position on.
  void resume(const Position& position);

  // A planner without gradient or transitions can go back to a mark. See `Undo`.
  void mark();
  void rewind(size_t marks);
  void keep(size_t marks);

  // With the position and the table, this is all that such a planner knows.
  template <class Visit>
  void state(Visit& visit) {
    keep(0);
    visit(states_), adjacency_.state(visit);
    if (history_) history_->state(visit);
    counters_.resize(states_.size() / rules_.levels);
  }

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
  int32_t group() const { return rules_.batch ? rules_.batch * rules_.levels : 1; }
  void check_node(int32_t node) const;
  void check(const Predictions& predictions) const;

  bool crowded(Tick now) const;
  Draft draft_tower(const Predictions& predictions, size_t count);
  Layout layout() const;
  void advance(Step& step, Tick now);
  void release_neighbors(Tick now);
  void feed_group(Step& step);
  void count_predictions(Step& step);
  void commit(Step& step);

  void query(Step& step, int32_t node, Tick now, double stamp);
  Ref recomputed(Step& step, int32_t node);
  Ref first_layer(Step& step, const Neighbor& at);
  Draft::Range read_neighbors(Step& step, int32_t node, int32_t level, Tick tick, double stamp);

  // These two touch only the last three members below.
  std::vector<float> describe(const Predictions& predictions, size_t count);
  void release_history(Tick now);

  Rules rules_;
  Store<State> states_;  // [nodes, levels]
  std::vector<int32_t> counters_;
  Adjacency adjacency_;  // [nodes, levels]
  Queue for_memory_, for_neighbors_;
  Tick horizon_ = kNever;
  Undo undo_;

  // Ends of the events predicted at `tie_`. They are counted once the whole tie is predicted.
  Indices uncounted_;
  Tick tie_ = kNever;

  alignas(64) std::optional<History> history_;
  Queue for_history_;
  Tick history_horizon_ = kNever;
};

}  // namespace metatgn
