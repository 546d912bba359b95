#include "plan/planner.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "cpu/team.h"
#include "plan/numbering.h"
#include "require.h"

namespace metatgn {

struct Planner::Step {
  Draft draft;
  size_t copies = 0;

  Numbering<int32_t> changed{1024};  // indices of the states to commit
  std::vector<size_t> claimed_by;    // for each of them, the last group that updated it
  std::vector<std::pair<int32_t, State>> outputs;

  // Updates that serve this step's predictions only, each made once.
  Numbering<int64_t> extra_keys{512};
  std::vector<Ref> extras;

  // Whether the group being fed has yet to update this state.
  bool claim(int32_t index) {
    const size_t number = changed(index);
    if (number >= claimed_by.size()) claimed_by.resize(2 * number + 1);
    return std::exchange(claimed_by[number], copies) != copies;
  }

  template <class Make>
  Ref extra(int64_t key, Make make) {
    const size_t number = extra_keys(key);
    if (number == extras.size()) extras.push_back(draft.add(make()));
    return extras[number];
  }
};

// Only a query's own neighbours are never read as of an earlier time.
Planner::Planner(const Rules& rules)
    : rules_(rules),
      adjacency_(rules.neighbor_mode == NeighborMode::kQueries ? rules.neighbors
                                                               : Adjacency::kAll) {
  require(rules.levels >= 1, "levels must be at least 1");
  require(rules.period >= 0 && rules.neighbors >= 0, "period and neighbors must not be negative");
  require(rules.batch >= 0 &&
              rules.max_copies >= std::max<int64_t>(int64_t{rules.batch} * rules.levels, 1),
          "a step must hold one batch");
  require(!(rules.history && rules.sources_only), "history features need both ends");
  if (rules.history) history_.emplace(*rules.history);
}

void Planner::grow(int64_t nodes) {
  require(nodes <= std::numeric_limits<int32_t>::max() / rules_.levels / parts(), "too many nodes");
  if (nodes <= static_cast<int64_t>(counters_.size())) return;
  const auto known = static_cast<int32_t>(states_.size());
  states_.resize(nodes * rules_.levels);
  for (int32_t i = known; i < nodes * rules_.levels; ++i) {
    State& state = states_.overwrite(i, 1)[0];
    state.row = state.own = state.other = i * parts();
  }
  adjacency_.resize(states_.size());
  if (history_) history_->resize(nodes);
  counters_.resize(nodes);
}

void Planner::check_node(int32_t node) const {
  require(node >= 0 && static_cast<size_t>(node) < counters_.size(), "a node is out of range");
}

void Planner::feed(std::span<const Copy> copies, FeedTarget target) {
  Queue& queue = target == FeedTarget::kMemory      ? for_memory_
                 : target == FeedTarget::kNeighbors ? for_neighbors_
                                                    : for_history_;
  require(target != FeedTarget::kHistory || history_, "this planner keeps no history");
  Tick last = queue.last;
  for (const Copy& copy : copies) {
    check_node(copy.src);
    check_node(copy.dst);
    require(copy.level >= 0 && copy.level < rules_.levels, "a level is out of range");
    require(copy.event >= 0, "an event is out of range");
    require(std::isfinite(copy.stamp), "a stamp is not finite");
    require(std::exchange(last, copy.release) <= copy.release, "copies are not in release order");
  }
  const bool all_levels =
      target == FeedTarget::kMemory ||
      (target == FeedTarget::kNeighbors && rules_.neighbor_mode == NeighborMode::kUpdates);
  for (const Copy& copy : copies) {
    if (all_levels || copy.level == 0) queue.copies.push_back(copy);
  }
  queue.last = last;
}

void Planner::check(const Predictions& predictions) const {
  const auto& [ticks, stamps, nodes, width] = predictions;
  require(stamps.size() == ticks.size() && nodes.size() == ticks.size() * width,
          "ticks, stamps and nodes differ in length");
  const size_t reach = rules_.neighbors + size_t{1};
  const size_t reads = rules_.neighbor_mode == NeighborMode::kTwoHops ? reach * reach : reach;
  require(nodes.size() <= (size_t{1} << 30) / reads, "too many queries");
  require(ticks.empty() || ticks.front() > horizon(), "a prediction would see its own future");
  require(std::is_sorted(ticks.begin(), ticks.end()), "predictions are not in time order");
  for (int32_t node : nodes) check_node(node == -1 ? 0 : node);
}

// Whether more copies are due than one step may feed.
bool Planner::crowded(Tick now) const {
  return for_memory_.has_due((rules_.max_copies / group() + size_t{1}) * group(), now);
}

// History has no part in the tower, so another thread describes it meanwhile.
Plan Planner::step(const Predictions& predictions, int threads) {
  check(predictions);
  const auto ticks = predictions.ticks;
  const size_t count =
      std::ranges::partition_point(ticks, [&](Tick now) { return !crowded(now); }) - ticks.begin();
  Draft draft;
  std::vector<float> history;
  team::both(
      history_ ? threads : 1, [&] { draft = draft_tower(predictions, count); },
      [&] { history = describe(predictions, count); });
  Plan plan = lay_out(draft, layout(), threads);
  plan.history = std::move(history);
  return plan;
}

Draft Planner::draft_tower(const Predictions& predictions, size_t count) {
  Step step;
  step.draft.reads.reserve(predictions.nodes.size() * rules_.neighbors);
  if (count == 0 && !predictions.ticks.empty()) advance(step, predictions.ticks[0]);
  for (size_t i = 0; i < count; ++i) {
    const Tick now = predictions.ticks[i];
    advance(step, now);
    const auto nodes = predictions.nodes.subspan(i * predictions.width, predictions.width);
    for (int32_t node : nodes.first(queries(nodes.size())))
      query(step, node, now, predictions.stamps[i]);
    if (rules_.period > 0 && nodes.size() >= 2) {
      if (nodes[0] >= 0) uncounted_.push_back(nodes[0]);
      if (nodes[1] >= 0 && nodes[1] != nodes[0]) uncounted_.push_back(nodes[1]);
    }
    ++step.draft.predictions;
  }
  commit(step);
  return std::move(step.draft);
}

Layout Planner::layout() const {
  const NeighborMode mode = rules_.neighbor_mode;
  return {.slots_per_node = rules_.levels * parts(),
          .query_neighbors = mode == NeighborMode::kUpdates ? 0 : rules_.neighbors,
          .update_neighbors = mode == NeighborMode::kQueries ? 0 : rules_.neighbors,
          .message_rows = mode == NeighborMode::kUpdates,
          .gradient = rules_.gradient};
}

void Planner::advance(Step& step, Tick now) {
  if (std::exchange(tie_, now) != now) count_predictions(step);
  release_neighbors(now);
  const size_t room = rules_.max_copies - group();
  while (step.copies <= room && for_memory_.has_due(group(), now)) feed_group(step);
}

std::vector<float> Planner::describe(const Predictions& predictions) {
  check(predictions);
  return describe(predictions, predictions.ticks.size());
}

std::vector<float> Planner::describe(const Predictions& predictions, size_t count) {
  if (!history_) return {};
  const size_t each = (std::max<size_t>(predictions.width, 1) - 1) * History::kFeatures;
  std::vector<float> features(count * each);
  for (size_t i = 0; i < count; ++i) {
    release_history(predictions.ticks[i]);
    if (each == 0) continue;
    const auto nodes = predictions.nodes.subspan(i * predictions.width, predictions.width);
    history_->describe(nodes[0], nodes.subspan(1), predictions.stamps[i], &features[i * each]);
  }
  return features;
}

void Planner::release_neighbors(Tick now) {
  while (for_neighbors_.has_due(1, now)) {
    const auto [release, stamp, src, dst, event, level] = for_neighbors_.pop();
    adjacency_.add(undo_, index(src, level), {release, stamp, dst, event});
    if (dst != src) adjacency_.add(undo_, index(dst, level), {release, stamp, src, event});
    horizon_ = std::max(horizon_, release);
  }
}

// Batched updates hold the history back too.
void Planner::release_history(Tick now) {
  for (const int32_t batch = std::max(rules_.batch, 1); for_history_.has_due(batch, now);) {
    for (int32_t i = 0; i < batch; ++i) {
      const Copy copy = for_history_.pop();
      history_->add(copy.src, copy.dst, copy.stamp);
      history_horizon_ = copy.release;
    }
  }
}

// All updates of a group read the states from before it, and a state takes its last copy alone.
// With groups of one copy that is the exact rule, in which a self-loop updates once.
void Planner::feed_group(Step& step) {
  step.copies += group();
  step.outputs.clear();
  const auto update = [&](const Copy& copy, int32_t node, int32_t other_node) {
    const int32_t at = index(node, copy.level);
    if (!step.claim(at)) return;
    const int32_t upper = std::min(copy.level + rules_.cross_level, rules_.levels - 1);
    const State& old = states_[at];
    const Ref other = states_[index(other_node, upper)].row;
    const double stamp = old.updated() ? std::max(old.stamp, copy.stamp) : copy.stamp;
    const double gap = old.updated() ? stamp - old.stamp : 0;
    Draft::Range reads;
    if (rules_.neighbor_mode == NeighborMode::kUpdates) {
      reads = read_neighbors(step, other_node, upper, copy.release, copy.stamp);
    }
    const Ref row = step.draft.add({node, old.row, other, copy.event, gap, reads});
    step.outputs.push_back({at, {row, old.row, other, copy.event, gap, stamp}});
  };
  for (int32_t i = group(); i-- > 0;) {
    const Copy& copy = for_memory_.copies[i];
    update(copy, copy.src, copy.dst);
    update(copy, copy.dst, copy.src);
  }
  for (const auto& [at, state] : step.outputs) states_.edit(undo_, at) = state;
  for (int32_t i = 0; i < group(); ++i) horizon_ = std::max(horizon_, for_memory_.pop().release);
}

void Planner::count_predictions(Step& step) {
  for (int32_t node : uncounted_) {
    if (++counters_[node] < rules_.period) continue;
    counters_[node] = 0;
    for (int32_t level = 0; level + 1 < rules_.levels; ++level) {
      states_.edit(undo_, index(node, level)) = states_[index(node, level + 1)];
      step.changed(index(node, level));
    }
  }
  uncounted_.clear();
}

void Planner::commit(Step& step) {
  for (int32_t at : step.changed.keys()) {
    State& state = states_.edit(undo_, at);
    const int32_t slot = at * parts();
    if (rules_.gradient) {
      // An update that read neighbours keeps what it made of them, in place of the other end.
      const bool message = rules_.neighbor_mode == NeighborMode::kUpdates && !is_stored(state.row);
      step.draft.commits.push_back({slot + 1, state.own});
      step.draft.commits.push_back({slot + 2, message ? state.row : state.other, message});
      state.own = slot + 1, state.other = slot + 2;
    }
    step.draft.commits.push_back({slot, std::exchange(state.row, slot)});
  }
}

void Planner::query(Step& step, int32_t node, Tick now, double stamp) {
  if (node < 0) return step.draft.queries.push_back({node, 0, 0, {}});
  const State& state = states_[index(node, 0)];
  Draft::Query query{node, state.row, state.updated() ? stamp - state.stamp : 0, {}};
  if (rules_.gradient && is_stored(state.row) && state.updated())
    query.state = recomputed(step, node);
  if (rules_.neighbor_mode != NeighborMode::kUpdates)
    query.reads = read_neighbors(step, node, 0, now, stamp);

  if (rules_.neighbor_mode == NeighborMode::kTwoHops) {
    // The first layer reads the neighbours' states, and the second their own first layers.
    query.state = step.draft.add({node, state.row, state.row, 0, 0, query.reads});
    query.reads = read_neighbors(step, node, 0, now, stamp);
    size_t read = query.reads.first;
    const auto neighbors = adjacency_.latest(index(node, 0), rules_.neighbors, now);
    for (auto it = neighbors.rbegin(); it != neighbors.rend(); ++it) {
      const Ref row = first_layer(step, *it);
      step.draft.reads[read++].state = row;
    }
  }
  step.draft.queries.push_back(query);
}

Ref Planner::recomputed(Step& step, int32_t node) {
  const State& state = states_[index(node, 0)];
  return step.extra(~state.row, [&] {
    return Draft::Update{node, state.own, state.other, state.event, state.gap, {}};
  });
}

// A neighbour as it was at the time of the event that made it one.
Ref Planner::first_layer(Step& step, const Neighbor& at) {
  return step.extra(int64_t{at.event} << 32 | at.node, [&] {
    const Ref row = states_[index(at.node, 0)].row;
    return Draft::Update{at.node,  row, row,
                         at.event, 0,   read_neighbors(step, at.node, 0, at.release, at.stamp)};
  });
}

Draft::Range Planner::read_neighbors(Step& step, int32_t node, int32_t level, Tick tick,
                                     double stamp) {
  const auto neighbors = adjacency_.latest(index(node, level), rules_.neighbors, tick);
  const Draft::Range range{step.draft.reads.size(), neighbors.size()};
  for (auto it = neighbors.rbegin(); it != neighbors.rend(); ++it) {
    step.draft.reads.push_back(
        {states_[index(it->node, level)].row, it->event, std::max(stamp - it->stamp, 0.0)});
  }
  return range;
}

Planner::Position Planner::position() const {
  return {for_memory_.taken, for_neighbors_.taken, for_history_.taken, horizon_, history_horizon_};
}

void Planner::resume(const Position& position) {
  for_memory_ = {.taken = position[0]};
  for_neighbors_ = {.taken = position[1]};
  for_history_ = {.taken = position[2]};
  horizon_ = position[3], history_horizon_ = position[4];
}

void Planner::mark() {
  require(!rules_.gradient && rules_.period == 0, "this planner cannot go back");
  undo_.mark();
  if (history_) history_->undo().mark();
}

void Planner::rewind(size_t marks) {
  undo_.rewind(marks);
  if (history_) history_->undo().rewind(marks);
}

void Planner::keep(size_t marks) {
  undo_.keep(marks);
  if (history_) history_->undo().keep(marks);
}

}  // namespace metatgn
