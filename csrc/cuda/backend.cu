#include <cuda_runtime.h>

#include "cuda/backend.h"
#include "cuda/kernels.h"

namespace metatgn::cuda {

const Backend backend{
    "cuda",     encode, tower_forward, tower_backward, attention_forward, attention_backward,
    sum_readers};

std::vector<int> architectures() { return {__CUDA_ARCH_LIST__}; }

}  // namespace metatgn::cuda
