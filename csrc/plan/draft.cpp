#include "plan/draft.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "cpu/team.h"
#include "plan/numbering.h"

namespace metatgn {
namespace {

constexpr size_t kReadsWorthTwoThreads = 1000;

// A counting sort: for each value in [first, first + count), the positions that hold it.
Readers positions_by_value(const int32_t* values, size_t size, int32_t first, int32_t count) {
  Readers result{Indices(count + 1), {}};
  const auto each = [&](auto visit) {
    for (size_t i = 0; i < size; ++i) {
      if (values[i] >= first && values[i] - first < count) visit(i, values[i] - first);
    }
  };
  each([&](size_t, int32_t bin) { ++result.offsets[bin + 1]; });
  std::partial_sum(result.offsets.begin(), result.offsets.end(), result.offsets.begin());
  result.positions.resize(result.offsets.back());
  Indices next = result.offsets;
  each([&](size_t i, int32_t bin) { result.positions[next[bin]++] = static_cast<int32_t>(i); });
  return result;
}

// An update's wave is one more than the latest wave among its inputs.
Indices find_waves(const Draft& draft) {
  Indices waves;
  waves.reserve(draft.updates.size());
  const auto after = [&](Ref input) { return is_stored(input) ? 0 : waves[~input] + 1; };
  for (const auto& update : draft.updates) {
    int32_t wave = std::max(after(update.own), after(update.other));
    for (const auto& read : draft[update.reads]) wave = std::max(wave, after(read.state));
    waves.push_back(wave);
  }
  return waves;
}

std::vector<char> find_live(const Draft& draft) {
  std::vector<char> live(draft.updates.size());
  const auto mark = [&](Ref ref) {
    if (!is_stored(ref)) live[~ref] = true;
  };
  for (const auto& query : draft.queries) {
    mark(query.state);
    for (const auto& read : draft[query.reads]) mark(read.state);
  }
  for (size_t i = live.size(); i-- > 0;) {
    if (!live[i]) continue;
    mark(draft.updates[i].own);
    mark(draft.updates[i].other);
    for (const auto& read : draft[draft.updates[i].reads]) mark(read.state);
  }
  return live;
}

// Fill in the plan's waves. Returns the number that each of the draft's updates has in the plan.
Indices schedule(const Draft& draft, bool gradient, Plan& plan) {
  const Indices waves = find_waves(draft);
  const auto live = gradient ? find_live(draft) : std::vector<char>(waves.size());
  const int32_t depth = waves.empty() ? 0 : *std::max_element(waves.begin(), waves.end()) + 1;
  const Readers by_wave = positions_by_value(waves.data(), waves.size(), 0, depth);

  Indices numbers(waves.size());
  int32_t next_live = 0;
  auto next_other = static_cast<int32_t>(std::count(live.begin(), live.end(), true));
  plan.waves = by_wave.offsets;
  plan.live_waves = {0};
  for (int32_t wave = 0; wave < depth; ++wave) {
    for (int32_t at = plan.waves[wave]; at < plan.waves[wave + 1]; ++at) {
      const int32_t update = by_wave.positions[at];
      numbers[update] = live[update] ? next_live++ : next_other++;
      plan.order.push_back(numbers[update]);
    }
    if (next_live > plan.live_waves.back()) plan.live_waves.push_back(next_live);
  }
  return numbers;
}

// Calls visit(lists, place in them, read) for each neighbour that an update or a query reads.
template <class Visit>
void each_read(const Draft& draft, const Indices& numbers, Plan& plan, Visit visit) {
  const auto list = [&](NeighborLists& lists, size_t number, Draft::Range reads) {
    size_t at = number * lists.width;
    for (const auto& read : draft[reads]) visit(lists, at++, read);
  };
  for (size_t i = 0; i < numbers.size(); ++i)
    list(plan.update_neighbors, numbers[i], draft.updates[i].reads);
  for (size_t i = 0; i < draft.queries.size(); ++i) list(plan.neighbors, i, draft.queries[i].reads);
}

// Only the first `lists` of them send gradient.
void find_readers(NeighborLists& neighbors, size_t lists, int32_t rows) {
  if (neighbors.width == 0) return;
  neighbors.readers = positions_by_value(neighbors.rows.data(), lists * neighbors.width, 0, rows);
}

// All of a plan that is about events and times.
void number_events(const Draft& draft, const Indices& numbers, Plan& plan) {
  const size_t updates = numbers.size();
  Numbering<int32_t> events(updates + draft.reads.size());
  plan.update_event.resize(updates);
  plan.gaps.resize(updates);
  for (size_t i = 0; i < updates; ++i) {
    plan.update_event[numbers[i]] = events(draft.updates[i].event);
    plan.gaps[numbers[i]] = draft.updates[i].gap;
  }
  plan.update_events = static_cast<int32_t>(events.keys().size());

  for (auto [lists, count] :
       {std::pair{&plan.update_neighbors, updates}, {&plan.neighbors, draft.queries.size()}}) {
    lists->events.resize(count * lists->width);
    lists->ages.resize(count * lists->width);
  }
  each_read(draft, numbers, plan, [&](NeighborLists& lists, size_t at, const auto& read) {
    lists.events[at] = events(read.event);
    lists.ages[at] = read.age;
  });
  for (const auto& query : draft.queries) plan.query_ages.push_back(query.age);
  plan.events.assign(events.keys().begin(), events.keys().end());
}

// All of a plan that is about rows.
void number_rows(const Draft& draft, const Indices& numbers, const Layout& layout, Plan& plan) {
  const size_t updates = numbers.size(), queries = draft.queries.size();
  // Until all loads are known, the i-th row after them is written as -2 - i.
  Numbering<int32_t> slots(2 * updates + queries + draft.reads.size() / 2);
  const auto row = [&](Ref ref) { return is_stored(ref) ? slots(ref) : -2 - numbers[~ref]; };

  Indices update_nodes(updates);
  plan.update_inputs.resize(2 * updates);
  for (size_t i = 0; i < updates; ++i) {
    const auto& update = draft.updates[i];
    const size_t at = numbers[i];
    update_nodes[at] = update.node;
    plan.update_inputs[2 * at] = row(update.own);
    plan.update_inputs[2 * at + 1] = row(update.other);
  }
  for (const auto& query : draft.queries) {
    plan.query_nodes.push_back(query.node);
    plan.query_rows.push_back(row(query.state));
  }
  plan.update_neighbors.rows.assign(updates * layout.update_neighbors, -1);
  plan.neighbors.rows.assign(queries * layout.query_neighbors, -1);
  each_read(draft, numbers, plan, [&](NeighborLists& lists, size_t at, const auto& read) {
    lists.rows[at] = row(read.state);
  });
  for (const auto& commit : draft.commits) {
    plan.commit_slots.push_back(commit.slot);
    plan.commit_rows.push_back(row(commit.state) - commit.message * static_cast<int32_t>(updates));
  }

  plan.loads.assign(slots.keys().begin(), slots.keys().end());
  const auto loaded = static_cast<int32_t>(plan.loads.size());
  for (auto* rows : {&plan.update_inputs, &plan.update_neighbors.rows, &plan.query_rows,
                     &plan.neighbors.rows, &plan.commit_rows}) {
    for (int32_t& value : *rows) value = value < -1 ? loaded - 2 - value : value;
  }
  for (int32_t slot : plan.loads) plan.row_nodes.push_back(slot / layout.slots_per_node);
  for (int i = 0; i < 1 + layout.message_rows; ++i) {
    plan.row_nodes.insert(plan.row_nodes.end(), update_nodes.begin(), update_nodes.end());
  }

  const int32_t live = plan.live_waves.back();
  plan.update_readers = positions_by_value(plan.update_inputs.data(), 2 * live, loaded, live);
  if (layout.gradient) {
    find_readers(plan.update_neighbors, live, loaded + live);
    find_readers(plan.neighbors, queries, loaded + live);
  }
}

}  // namespace

Plan lay_out(const Draft& draft, const Layout& layout, int threads) {
  Plan plan;
  plan.predictions = draft.predictions;
  plan.update_neighbors = {.width = layout.update_neighbors, .readers = {{0}, {}}};
  plan.neighbors = {.width = layout.query_neighbors, .readers = {{0}, {}}};
  const Indices numbers = schedule(draft, layout.gradient, plan);
  team::both(
      draft.reads.size() >= kReadsWorthTwoThreads ? threads : 1,
      [&] { number_rows(draft, numbers, layout, plan); },
      [&] { number_events(draft, numbers, plan); });
  return plan;
}

}  // namespace metatgn
