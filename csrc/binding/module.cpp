#include <pybind11/pybind11.h>

namespace metatgn {
void bind_planner(pybind11::module_& module);
void bind_kernels(pybind11::module_& module);
}  // namespace metatgn

PYBIND11_MODULE(_core, module) {
  module.doc() = "The native memory core: the planner and the fused kernels.";
  metatgn::bind_planner(module);
  metatgn::bind_kernels(module);
}
