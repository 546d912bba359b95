// The two kinds of counting as Python classes. They take and give NumPy arrays.
#include "counts/counts.h"

#include <pybind11/stl.h>

#include <algorithm>
#include <optional>
#include <tuple>

#include "binding/arrays.h"
#include "binding/state.h"
#include "counts/baselines.h"
#include "cpu/team.h"
#include "require.h"

namespace py = pybind11;
using namespace py::literals;

namespace metatgn {
namespace {

constexpr int64_t kCandidatesWorthAThread = 256;
// Less is done sooner than the GIL could be won back.
constexpr int64_t kWorkWorthTheGil = 1024;

// Checks the nodes, and makes room for them.
template <class Counting>
void admit(Counting& counting, const Array<int32_t>& nodes, int32_t lowest) {
  if (nodes.size() == 0) return;
  const auto [least, most] = std::ranges::minmax(view(nodes));
  require(least >= lowest && most < (1 << 30), "a node is out of range");
  if (most >= static_cast<int64_t>(counting.nodes())) counting.resize(most + 1);
}

// Query i is answered once the first `before[i]` of the given events have been added. One row of
// candidates serves all queries. `kinds` may be empty. The last `undoable` events can be taken
// back.
template <class Counting>
py::tuple describe(Counting& counting, const Array<int32_t>& src, const Array<int32_t>& dst,
                   const Array<double>& stamps, const Array<int8_t>& kinds,
                   const Array<int64_t>& before, const Array<int32_t>& sources,
                   const Array<int32_t>& candidates, const Array<double>& query_stamps, int threads,
                   int64_t undoable) {
  const py::ssize_t queries = sources.size();
  require(dst.size() == src.size() && stamps.size() == src.size(), "events differ in length");
  require(kinds.size() == 0 || kinds.size() == src.size(), "events differ in length");
  require(before.size() == queries && query_stamps.size() == queries, "queries differ in length");
  require(candidates.ndim() == 2 && (candidates.shape(0) == 1 || candidates.shape(0) == queries),
          "candidates must have one row, or one for each query");
  require(std::ranges::is_sorted(view(before)), "queries are not in time order");
  require(queries == 0 || (view(before).front() >= 0 && view(before).back() <= src.size()),
          "a query follows more events than were given");
  for (const auto* nodes : {&src, &dst, &sources}) admit(counting, *nodes, 0);
  admit(counting, candidates, -1);

  const py::ssize_t width = candidates.shape(1), stride = candidates.shape(0) > 1 ? width : 0;
  const py::ssize_t of_source = counting.of_source(), of_candidate = counting.of_candidate();
  Array<float> of_sources({queries, of_source});
  Array<float> of_candidates({queries, width, of_candidate});
  threads = std::clamp<int64_t>(width / kCandidatesWorthAThread, 1, std::max(threads, 1));
  const auto query = [&](py::ssize_t i) {
    return std::tuple{sources.data()[i], query_stamps.data()[i], before.data()[i]};
  };
  int64_t added = 0;
  std::optional<py::gil_scoped_release> released;
  if (src.size() + queries * width > kWorkWorthTheGil) released.emplace();
  for (py::ssize_t i = 0; i < queries; ++i) {
    for (; added < before.data()[i]; ++added) {
      const int kind = kinds.size() ? kinds.data()[added] : -1;
      if (src.size() - added <= undoable) {
        counting.undo().mark();
        counting.undo().keep(undoable);
      } else if (counting.undo().is_on()) {
        counting.undo().keep(0);
      }
      counting.add(src.data()[added], dst.data()[added], stamps.data()[added], kind);
    }
    const int32_t source = sources.data()[i];
    const double stamp = query_stamps.data()[i];
    // The events of a basket share their paths.
    if (i == 0 || query(i) != query(i - 1)) counting.look_from(source, stamp, width);
    counting.describe_source(source, stamp, of_sources.mutable_data() + i * of_source);
    const auto asked = view(candidates).subspan(i * stride, width);
    float* features = of_candidates.mutable_data() + i * width * of_candidate;
    team::run(threads, [&] {
      team::own_part(0, width, width, [&](int64_t first, int64_t count) {
        counting.describe(source, asked.subspan(first, count), stamp,
                          features + first * of_candidate);
      });
    });
  }
  released.reset();
  return py::make_tuple(of_sources, of_candidates);
}

template <class Counting>
py::class_<Counting> bind(py::module_& module, const char* name) {
  py::class_<Counting> bound(module, name);
  bound.def_property_readonly("of_source", &Counting::of_source);
  bound.def_property_readonly("of_candidate", &Counting::of_candidate);
  return bound.def("describe", &describe<Counting>, "src"_a, "dst"_a, "stamps"_a, "kinds"_a,
                   "before"_a, "sources"_a, "candidates"_a, "query_stamps"_a, "threads"_a = 1,
                   "undoable"_a = 0);
}

}  // namespace

void bind_counts(py::module_& module) {
  auto counts = bind<Counts>(module, "Counts");
  counts.def(py::init<std::array<double, 4>, int>(), "scales"_a, "kinds"_a = 0)
      .def_property_readonly("undoable", [](Counts& self) { return self.undo().marks(); })
      .def("rewind", [](Counts& self, size_t events) { self.undo().rewind(events); });
  bind_state(counts);
  bind<Baselines>(module, "Baselines").def(py::init());
}

}  // namespace metatgn
