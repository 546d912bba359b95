#include <pybind11/pybind11.h>

namespace metatgn {
void bind_planner(pybind11::module_& module);
void bind_counts(pybind11::module_& module);
void bind_profiles(pybind11::module_& module);
void bind_kernels(pybind11::module_& module);
}  // namespace metatgn

PYBIND11_MODULE(_core, module) {
  module.doc() = "The native memory core: the planner, the counts and the fused kernels.";
  metatgn::bind_planner(module);
  metatgn::bind_counts(module);
  metatgn::bind_profiles(module);
  metatgn::bind_kernels(module);
}
