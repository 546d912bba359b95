// The planner as a Python class. It takes and gives NumPy arrays, and serves one thread at a time.
#include "plan/planner.h"

#include <pybind11/stl.h>

#include <map>

#include "binding/arrays.h"
#include "binding/state.h"
#include "require.h"

namespace py = pybind11;
using namespace py::literals;

namespace metatgn {
namespace {

template <class T>
Array<T> to_array(const std::vector<T>& values, std::vector<py::ssize_t> shape = {}) {
  if (shape.empty()) shape = {static_cast<py::ssize_t>(values.size())};
  return Array<T>(shape, values.data());
}

void feed(Planner& planner, const Array<int32_t>& src, const Array<int32_t>& dst,
          const Array<int32_t>& event, const Array<int32_t>& level, const Array<double>& stamp,
          const Array<Tick>& release, const std::string& target) {
  const std::map<std::string, FeedTarget> targets{{"memory", FeedTarget::kMemory},
                                                  {"neighbors", FeedTarget::kNeighbors},
                                                  {"history", FeedTarget::kHistory}};
  require(targets.contains(target), "there is no such feed target");
  for (auto size : {dst.size(), event.size(), level.size(), stamp.size(), release.size()}) {
    require(size == src.size(), "the columns of a feed differ in length");
  }
  std::vector<Copy> copies(src.size());
  for (size_t i = 0; i < copies.size(); ++i) {
    copies[i] = {release.data()[i], stamp.data()[i], src.data()[i],
                 dst.data()[i],     event.data()[i], level.data()[i]};
  }
  planner.feed(copies, targets.at(target));
}

Predictions predictions(const Array<int32_t>& nodes, const Array<Tick>& ticks,
                        const Array<double>& stamps) {
  require(nodes.ndim() == 2, "nodes must be [predictions, width]");
  return {view(ticks), view(stamps), view(nodes), static_cast<size_t>(nodes.shape(1))};
}

Array<float> history_array(const Planner& planner, const std::vector<float>& history,
                           py::ssize_t count, py::ssize_t width) {
  return to_array(history,
                  {count, std::max<py::ssize_t>(width - 1, 0), planner.history_features()});
}

void add_lists(py::dict& members, const std::string& prefix, const NeighborLists& lists,
               py::ssize_t count) {
  members[(prefix + "rows").c_str()] = to_array(lists.rows, {count, lists.width});
  members[(prefix + "events").c_str()] = to_array(lists.events, {count, lists.width});
  members[(prefix + "ages").c_str()] = to_array(lists.ages, {count, lists.width});
  members[(prefix + "reader_offsets").c_str()] = to_array(lists.readers.offsets);
  members[(prefix + "reader_positions").c_str()] = to_array(lists.readers.positions);
}

// It works on copies, which no other Python thread can change after their check.
Plan step_without_gil(Planner& planner, const Predictions& asked, int threads) {
  const std::vector ticks(asked.ticks.begin(), asked.ticks.end());
  const std::vector stamps(asked.stamps.begin(), asked.stamps.end());
  const std::vector nodes(asked.nodes.begin(), asked.nodes.end());
  const py::gil_scoped_release released;
  return planner.step({ticks, stamps, nodes, asked.width}, threads);
}

py::dict step(Planner& planner, const Array<int32_t>& nodes, const Array<Tick>& ticks,
              const Array<double>& stamps, int threads) {
  const Plan plan = step_without_gil(planner, predictions(nodes, ticks, stamps), threads);
  const py::ssize_t updates = plan.gaps.size(), width = planner.queries(nodes.shape(1));
  const std::vector<py::ssize_t> by_prediction{plan.predictions, width};
  py::dict members("loads"_a = to_array(plan.loads), "row_nodes"_a = to_array(plan.row_nodes),
                   "commit_slots"_a = to_array(plan.commit_slots),
                   "commit_rows"_a = to_array(plan.commit_rows), "events"_a = to_array(plan.events),
                   "update_events"_a = plan.update_events,
                   "update_inputs"_a = to_array(plan.update_inputs, {updates, 2}),
                   "update_event"_a = to_array(plan.update_event), "gaps"_a = to_array(plan.gaps),
                   "order"_a = to_array(plan.order), "waves"_a = to_array(plan.waves),
                   "live_waves"_a = to_array(plan.live_waves),
                   "update_reader_offsets"_a = to_array(plan.update_readers.offsets),
                   "update_reader_positions"_a = to_array(plan.update_readers.positions),
                   "query_nodes"_a = to_array(plan.query_nodes, by_prediction),
                   "query_rows"_a = to_array(plan.query_rows, by_prediction),
                   "query_ages"_a = to_array(plan.query_ages, by_prediction),
                   "history"_a = history_array(planner, plan.history, plan.predictions, width));
  add_lists(members, "update_neighbor_", plan.update_neighbors, updates);
  add_lists(members, "neighbor_", plan.neighbors, plan.predictions * width);
  return members;
}

Array<float> describe(Planner& planner, const Array<int32_t>& nodes, const Array<Tick>& ticks,
                      const Array<double>& stamps) {
  const auto history = planner.describe(predictions(nodes, ticks, stamps));
  return history_array(planner, history, ticks.size(), nodes.shape(1));
}

Planner make_planner(int32_t levels, int32_t period, bool cross_level, int32_t neighbors,
                     const std::string& neighbor_mode, int32_t batch, int32_t max_copies,
                     bool gradient, std::optional<History::Scales> history, bool sources_only) {
  const std::map<std::string, NeighborMode> modes{{"queries", NeighborMode::kQueries},
                                                  {"updates", NeighborMode::kUpdates},
                                                  {"two hops", NeighborMode::kTwoHops}};
  require(modes.contains(neighbor_mode), "there is no such neighbour mode");
  return Planner({levels, period, cross_level, neighbors, modes.at(neighbor_mode), batch,
                  max_copies, gradient, history, sources_only});
}

}  // namespace

void bind_planner(py::module_& module) {
  module.attr("HISTORY_FEATURES") = History::kFeatures;
  module.attr("STATE_LAYOUT") = kStateLayout;
  py::class_<Planner> planner(module, "Planner");
  bind_state(planner);
  planner
      .def(py::init(&make_planner), "levels"_a, "period"_a, "cross_level"_a, "neighbors"_a,
           "neighbor_mode"_a, "batch"_a, "max_copies"_a, "gradient"_a, "history"_a,
           "sources_only"_a = false)
      .def("grow", &Planner::grow)
      .def("feed", &feed, "src"_a, "dst"_a, "event"_a, "level"_a, "stamp"_a, "release"_a,
           "target"_a)
      .def("release", &Planner::release)
      .def("step", &step, "nodes"_a, "ticks"_a, "stamps"_a, "threads"_a = 1)
      .def("describe", &describe)
      .def("resume", &Planner::resume)
      .def("mark", &Planner::mark)
      .def("rewind", &Planner::rewind)
      .def("keep", &Planner::keep)
      .def_property_readonly("position", &Planner::position)
      .def_property_readonly("slots", &Planner::slots)
      .def_property_readonly("horizon", &Planner::horizon)
      .def_property_readonly("pending", &Planner::pending);
}

}  // namespace metatgn
