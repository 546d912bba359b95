// The kernels as Python functions, and the choice of the back end that runs them.
#include <pybind11/stl.h>

#include "binding/checks.h"
#include "cpu/dispatch.h"
#include "cpu/team.h"
#include "cuda/backend.h"

namespace py = pybind11;

namespace metatgn {
namespace {

const Backend* cpu_backend = cpu_backends().front();

#ifdef METATGN_CUDA
const Backend* const gpu_backend = &cuda::backend;
const std::vector<int> gpu_architectures = cuda::architectures();
#else
const Backend* const gpu_backend = nullptr;
const std::vector<int> gpu_architectures;
#endif

// The kernels keep the GIL, so that no other Python thread can change an index after its check.
template <class Read, class Kernel>
void bind(py::module_& module, const char* name, Read read, Kernel Backend::* kernel) {
  module.def(name, [read, kernel](const py::kwargs& given) {
    const Arguments in(given);
    const Backend* backend = in.on_gpu() ? gpu_backend : cpu_backend;
    in.check(backend, "metatgn", "was built without CUDA. Run `metatgn doctor` for the fix.");
    in.check(backend->*kernel, "this kernel", "runs on the CPU only");
    (backend->*kernel)(read(in), in.launch());
  });
}

}  // namespace

void bind_kernels(py::module_& module) {
  bind(module, "encode", read_encoding, &Backend::encode);
  bind(module, "sum_readers", read_reader_sums, &Backend::sum_readers);
  bind(module, "move_rows", read_move, &Backend::move_rows);
  bind(module, "tower_forward", read_tower_forward, &Backend::tower_forward);
  bind(module, "tower_backward", read_tower_backward, &Backend::tower_backward);
  bind(module, "attention_forward", read_attention_forward, &Backend::attention_forward);
  bind(module, "attention_backward", read_attention_backward, &Backend::attention_backward);
  bind(module, "layer_forward", read_layer_forward, &Backend::layer_forward);
  bind(module, "layer_backward", read_layer_backward, &Backend::layer_backward);
  bind(module, "decoder_forward", read_decoder_forward, &Backend::decoder_forward);
  bind(module, "decoder_backward", read_decoder_backward, &Backend::decoder_backward);
  bind(module, "counts_forward", read_count_layers, &Backend::counts_forward);
  bind(module, "dyrep_forward", read_dyrep_forward, &Backend::dyrep_forward);
  bind(module, "dyrep_backward", read_dyrep_backward, &Backend::dyrep_backward);

  module.def("back_off_if_crowded",
             [](uint16_t threads) { team::run(std::clamp<int>(threads, 1, 256), [] {}); });
  module.def("cuda_architectures", [] { return gpu_architectures; });
  module.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const Backend* backend : cpu_backends()) names.push_back(backend->name);
    return names;
  });
  module.def("use_instruction_set", [](const std::string& name) {
    for (const Backend* backend : cpu_backends()) {
      if (name == backend->name) return void(cpu_backend = backend);
    }
    throw py::value_error("this processor cannot run " + name);
  });
}

}  // namespace metatgn
