// Profiles as a Python class. It takes and gives NumPy arrays.
#include "counts/profiles.h"

#include <pybind11/stl.h>

#include "binding/arrays.h"
#include "require.h"

namespace py = pybind11;
using namespace py::literals;

namespace metatgn {
namespace {

struct Columns {
  const Array<int32_t>&src, &dst;
  const Array<Tick>& ticks;
  const Array<double>& stamps;

  py::ssize_t size() const {
    for (auto size : {dst.size(), ticks.size(), stamps.size()})
      require(size == src.size(), "the columns of events differ in length");
    return src.size();
  }
  Profiles::Event operator[](py::ssize_t i) const {
    return {ticks.data()[i], stamps.data()[i], src.data()[i], dst.data()[i]};
  }
};

void add_events(Profiles& profiles, const Array<int32_t>& numbers, const Array<int32_t>& src,
                const Array<int32_t>& dst, const Array<Tick>& ticks, const Array<double>& stamps,
                const Array<float>& values) {
  const Columns events{src, dst, ticks, stamps};
  const py::ssize_t count = events.size(), width = profiles.columns();
  require(numbers.size() == count && values.size() == count * width, "events differ in length");
  for (py::ssize_t i = 0; i < count; ++i)
    profiles.add(numbers.data()[i], events[i], view(values).subspan(i * width, width));
}

void add_labels(Profiles& profiles, const Array<int32_t>& events, const Array<bool>& is_positive,
                const Array<Tick>& known, const Array<Tick>& ranks) {
  for (auto size : {is_positive.size(), known.size(), ranks.size()})
    require(size == events.size(), "the columns of labels differ in length");
  for (py::ssize_t i = 0; i < events.size(); ++i)
    profiles.add({known.data()[i], ranks.data()[i], events.data()[i], is_positive.data()[i]});
}

py::tuple describe(Profiles& profiles, const Array<int32_t>& src, const Array<int32_t>& dst,
                   const Array<Tick>& ticks, const Array<double>& stamps) {
  const Columns queries{src, dst, ticks, stamps};
  const py::ssize_t count = queries.size(), groups = Profiles::kGroups, width = profiles.columns();
  Array<float> means({count, groups, width, py::ssize_t{Means::kFeatures}});
  Array<float> labels({count, groups, py::ssize_t{KnownLabels::kFeatures}});
  {
    const py::gil_scoped_release released;
    for (py::ssize_t i = 0; i < count; ++i) {
      profiles.describe(queries[i], means.mutable_data() + i * groups * width * Means::kFeatures,
                        labels.mutable_data() + i * groups * KnownLabels::kFeatures);
    }
  }
  return py::make_tuple(means, labels);
}

}  // namespace

void bind_profiles(py::module_& module) {
  py::class_<Profiles>(module, "Profiles")
      .def(py::init<std::array<double, 3>, std::array<double, 3>, double, int32_t>(), "scales"_a,
           "windows"_a, "lag"_a, "columns"_a)
      .def_property_readonly("horizon", &Profiles::horizon)
      .def("rewind", &Profiles::rewind)
      .def("add_events", &add_events, "numbers"_a, "src"_a, "dst"_a, "ticks"_a, "stamps"_a,
           "values"_a)
      .def("add_labels", &add_labels, "events"_a, "is_positive"_a, "known"_a, "ranks"_a)
      .def("describe", &describe, "src"_a, "dst"_a, "ticks"_a, "stamps"_a);
}

}  // namespace metatgn
