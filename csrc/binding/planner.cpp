// The planner as a Python class. It takes and gives NumPy arrays.
#include "plan/planner.h"

#include <pybind11/numpy.h>

#include "require.h"

namespace py = pybind11;
using namespace py::literals;

namespace metatgn {
namespace {

// Only casts that keep every value are made.
template <class T>
using Array = py::array_t<T, py::array::c_style>;

template <class T>
std::span<const T> view(const Array<T>& array) {
  return {array.data(), static_cast<size_t>(array.size())};
}

template <class T>
Array<T> to_array(const std::vector<T>& values, std::vector<py::ssize_t> shape = {}) {
  if (shape.empty()) shape = {static_cast<py::ssize_t>(values.size())};
  return Array<T>(shape, values.data());
}

void feed(Planner& planner, const Array<int32_t>& src, const Array<int32_t>& dst,
          const Array<int32_t>& event, const Array<int32_t>& level, const Array<double>& stamp,
          const Array<Tick>& release, bool memory, bool neighbors) {
  for (auto size : {dst.size(), event.size(), level.size(), stamp.size(), release.size()}) {
    require(size == src.size(), "the columns of a feed differ in length");
  }
  std::vector<Copy> copies(src.size());
  for (size_t i = 0; i < copies.size(); ++i) {
    copies[i] = {release.data()[i], stamp.data()[i], src.data()[i],
                 dst.data()[i],     event.data()[i], level.data()[i]};
  }
  planner.feed(copies, memory, neighbors);
}

py::dict step(Planner& planner, const Array<int32_t>& nodes, const Array<Tick>& ticks,
              const Array<double>& stamps) {
  require(nodes.ndim() == 2, "nodes must be [predictions, width]");
  const py::ssize_t width = nodes.shape(1);
  const Plan plan =
      planner.step({view(ticks), view(stamps), view(nodes), static_cast<size_t>(width)});
  const py::ssize_t updates = plan.gaps.size(), queries = plan.query_rows.size();
  const std::vector<py::ssize_t> by_prediction{plan.predictions, width};
  const std::vector<py::ssize_t> by_query{queries, planner.rules().neighbors};
  return py::dict("loads"_a = to_array(plan.loads), "row_nodes"_a = to_array(plan.row_nodes),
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
                  "neighbor_rows"_a = to_array(plan.neighbor_rows, by_query),
                  "neighbor_events"_a = to_array(plan.neighbor_events, by_query),
                  "neighbor_ages"_a = to_array(plan.neighbor_ages, by_query),
                  "neighbor_reader_offsets"_a = to_array(plan.neighbor_readers.offsets),
                  "neighbor_reader_positions"_a = to_array(plan.neighbor_readers.positions));
}

}  // namespace

void bind_planner(py::module_& module) {
  py::class_<Planner>(module, "Planner")
      .def(py::init([](int32_t levels, int32_t period, bool cross_level, int32_t neighbors,
                       int32_t group, int32_t max_copies, bool gradient) {
             return Planner({levels, period, cross_level, neighbors, group, max_copies, gradient});
           }),
           "levels"_a, "period"_a, "cross_level"_a, "neighbors"_a, "group"_a, "max_copies"_a,
           "gradient"_a)
      .def("grow", &Planner::grow)
      .def("feed", &feed, "src"_a, "dst"_a, "event"_a, "level"_a, "stamp"_a, "release"_a,
           "memory"_a, "neighbors"_a)
      .def("step", &step)
      .def("stamps", [](const Planner& planner) { return to_array(planner.stamps()); })
      .def("restore", [](Planner& planner, const Array<double>& stamps,
                         Tick horizon) { planner.restore(view(stamps), horizon); })
      .def_property_readonly("slots", &Planner::slots)
      .def_property_readonly("horizon", &Planner::horizon)
      .def_property_readonly("pending", &Planner::pending);
}

}  // namespace metatgn
