#include "plan/planner.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "require.h"

namespace metatgn {

struct Planner::Step {
  Draft draft;
  size_t copies = 0;

  Numbering<int32_t> changed{1024};  // indices of the states to commit
  std::vector<size_t> claimed_by;    // for each of them, the last group that updated it
  std::vector<std::pair<int32_t, State>> outputs;

  Numbering<Ref> recomputed{512};
  std::vector<Ref> recomputed_rows;

  // Whether the group being fed has yet to update this state.
  bool claim(int32_t index) {
    const size_t number = changed(index);
    if (number >= claimed_by.size()) claimed_by.resize(2 * number + 1);
    return std::exchange(claimed_by[number], copies) != copies;
  }
};

Planner::Planner(const Rules& rules) : rules_(rules) {
  require(rules.levels >= 1, "levels must be at least 1");
  require(rules.period >= 0, "the period must not be negative");
  require(rules.neighbors >= 0, "neighbors must not be negative");
  require(rules.group >= 1 && rules.max_copies >= rules.group, "a step must hold one group");
}

void Planner::grow(int64_t nodes) {
  require(nodes <= std::numeric_limits<int32_t>::max() / rules_.levels / parts(), "too many nodes");
  if (nodes <= static_cast<int64_t>(counters_.size())) return;
  const auto known = static_cast<int32_t>(states_.size());
  states_.resize(nodes * rules_.levels);
  for (int32_t i = known; i < nodes * rules_.levels; ++i) {
    states_[i].row = states_[i].own = states_[i].other = i * parts();
  }
  adjacency_.resize(static_cast<int32_t>(nodes));
  counters_.resize(nodes);
}

void Planner::check_node(int32_t node) const {
  require(node >= 0 && static_cast<size_t>(node) < counters_.size(), "a node is out of range");
}

void Planner::feed(std::span<const Copy> copies, bool memory, bool neighbors) {
  Tick last = kNever;
  if (memory) last = last_for_memory_;
  if (neighbors) last = std::max(last, last_for_neighbors_);
  for (const Copy& copy : copies) {
    check_node(copy.src);
    check_node(copy.dst);
    require(copy.level >= 0 && copy.level < rules_.levels, "a level is out of range");
    require(copy.event >= 0, "an event is out of range");
    require(std::isfinite(copy.stamp), "a stamp is not finite");
    require(std::exchange(last, copy.release) <= copy.release, "copies are not in release order");
  }
  if (memory) last_for_memory_ = last;
  if (neighbors) last_for_neighbors_ = last;
  for (const Copy& copy : copies) {
    if (memory) memory_queue_.push_back(copy);
    if (neighbors && copy.level == 0 && rules_.neighbors > 0) neighbor_queue_.push_back(copy);
  }
}

void Planner::check(const Predictions& predictions) const {
  const auto& [ticks, stamps, nodes, width] = predictions;
  require(stamps.size() == ticks.size() && nodes.size() == ticks.size() * width,
          "ticks, stamps and nodes differ in length");
  require(nodes.size() <= (size_t{1} << 30) / (rules_.neighbors + size_t{1}), "too many queries");
  require(ticks.empty() || ticks.front() > horizon_, "a prediction would see its own future");
  require(std::is_sorted(ticks.begin(), ticks.end()), "predictions are not in time order");
  for (int32_t node : nodes) check_node(node == -1 ? 0 : node);
}

Plan Planner::step(const Predictions& predictions) {
  check(predictions);
  Step step;
  step.draft.reads.reserve(predictions.nodes.size() * rules_.neighbors);
  for (size_t i = 0; i < predictions.ticks.size(); ++i) {
    const Tick now = predictions.ticks[i];
    const size_t room = (rules_.max_copies - step.copies) / rules_.group * rules_.group;
    const bool crowded = is_due(room + rules_.group, now);
    if (crowded && i > 0) break;

    if (std::exchange(tie_, now) != now) settle_counters(step);
    for (size_t fed = 0; fed < room && is_due(rules_.group, now); fed += rules_.group) {
      feed_group(step);
    }
    if (crowded) break;
    feed_neighbors(now);

    const auto nodes = predictions.nodes.subspan(i * predictions.width, predictions.width);
    for (int32_t node : nodes) query(step, node, predictions.stamps[i]);
    if (rules_.period > 0 && nodes.size() >= 2) {
      if (nodes[0] >= 0) uncounted_.push_back(nodes[0]);
      if (nodes[1] >= 0 && nodes[1] != nodes[0]) uncounted_.push_back(nodes[1]);
    }
    ++step.draft.predictions;
  }
  commit(step);
  return lay_out(step.draft, {rules_.levels * parts(), rules_.neighbors, rules_.gradient});
}

bool Planner::is_due(size_t copies, Tick now) const {
  return memory_queue_.size() >= copies && memory_queue_[copies - 1].release < now;
}

// All updates of a group read the states from before it, and a state takes its last copy alone.
// With groups of one copy that is the exact rule, in which a self-loop updates once.
void Planner::feed_group(Step& step) {
  step.copies += rules_.group;
  step.outputs.clear();
  const auto update = [&](const Copy& copy, int32_t node, int32_t other_node) {
    const int32_t at = index(node, copy.level);
    if (!step.claim(at)) return;
    const int32_t upper = std::min(copy.level + rules_.cross_level, rules_.levels - 1);
    const State& old = states_[at];
    const Ref other = states_[index(other_node, upper)].row;
    const double stamp = old.updated() ? std::max(old.stamp, copy.stamp) : copy.stamp;
    const double gap = old.updated() ? stamp - old.stamp : 0;
    const Ref row = step.draft.add({node, old.row, other, copy.event, gap});
    step.outputs.push_back({at, {row, old.row, other, copy.event, gap, stamp}});
  };
  for (int32_t i = rules_.group; i-- > 0;) {
    const Copy& copy = memory_queue_[i];
    update(copy, copy.src, copy.dst);
    update(copy, copy.dst, copy.src);
  }
  for (const auto& [at, state] : step.outputs) states_[at] = state;
  horizon_ = std::max(horizon_, memory_queue_[rules_.group - 1].release);
  for (int32_t i = 0; i < rules_.group; ++i) memory_queue_.pop_front();
}

void Planner::feed_neighbors(Tick now) {
  while (!neighbor_queue_.empty() && neighbor_queue_.front().release < now) {
    const Copy& copy = neighbor_queue_.front();
    adjacency_.add(copy.src, copy.dst, copy.event, copy.stamp);
    horizon_ = std::max(horizon_, copy.release);
    neighbor_queue_.pop_front();
  }
}

void Planner::settle_counters(Step& step) {
  for (int32_t node : uncounted_) {
    if (++counters_[node] < rules_.period) continue;
    counters_[node] = 0;
    for (int32_t level = 0; level + 1 < rules_.levels; ++level) {
      states_[index(node, level)] = states_[index(node, level + 1)];
      step.changed(index(node, level));
    }
  }
  uncounted_.clear();
}

void Planner::query(Step& step, int32_t node, double stamp) {
  if (node < 0) return step.draft.queries.push_back({node, 0, 0});
  const State& state = states_[index(node, 0)];
  Ref row = state.row;
  if (rules_.gradient && is_stored(row) && state.updated()) {
    const size_t number = step.recomputed(row);
    if (number == step.recomputed_rows.size()) {
      step.recomputed_rows.push_back(
          step.draft.add({node, state.own, state.other, state.event, state.gap}));
    }
    row = step.recomputed_rows[number];
  }
  const auto neighbors = adjacency_.latest(node, rules_.neighbors);
  for (auto it = neighbors.rbegin(); it != neighbors.rend(); ++it) {
    step.draft.reads.push_back({states_[index(it->node, 0)].row, it->event, stamp - it->stamp});
  }
  step.draft.queries.push_back({node, row, static_cast<int32_t>(neighbors.size())});
}

void Planner::commit(Step& step) {
  for (int32_t at : step.changed.keys()) {
    Ref* refs[] = {&states_[at].row, &states_[at].own, &states_[at].other};
    for (int32_t part = 0; part < parts(); ++part) {
      const int32_t slot = at * parts() + part;
      step.draft.commits.push_back({slot, std::exchange(*refs[part], slot)});
    }
  }
}

std::vector<double> Planner::stamps() const {
  std::vector<double> result;
  result.reserve(states_.size());
  for (const State& state : states_) result.push_back(state.stamp);
  return result;
}

void Planner::restore(std::span<const double> stamps, Tick horizon) {
  require(!rules_.gradient, "a planner with gradient cannot be restored");
  require(stamps.size() <= states_.size(), "there are more stamps than states");
  for (size_t i = 0; i < stamps.size(); ++i) states_[i].stamp = stamps[i];
  horizon_ = horizon;
}

}  // namespace metatgn
