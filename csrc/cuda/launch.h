// Every call of the CUDA runtime.
//
// The runtime is linked statically, beside the one that torch loads. The two share the driver, and
// with it the current device, its memory and its streams.
#pragma once

#include <cuda_runtime.h>

#include <limits>
#include <stdexcept>
#include <string>

#include "../kernels.h"
#include "require.h"

namespace metatgn::cuda {

// The shared memory that a block gets on any GPU without opting in to more.
constexpr int64_t kSharedFloats = 48 * 1024 / sizeof(float);

struct Grid {
  int64_t blocks;
  int threads;
  int64_t shared = 0;        // floats for each block
  bool cooperative = false;  // all blocks run at once, and may wait for each other
};

// Python sees a failure as RuntimeError.
inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(status));
}

// How many blocks of a kernel the GPU holds at once.
template <class Args>
int64_t resident_blocks(void (*kernel)(Args), int threads, int64_t shared, Launch launch) {
  int processors = 0, each = 0;
  check(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, launch.device));
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel, threads,
                                                      shared * sizeof(float)));
  if (each == 0) check(cudaErrorLaunchOutOfResources);
  return int64_t{processors} * each;
}

template <class Args>
void start(void (*kernel)(Args), const Args& args, Grid grid, Launch launch) {
  if (grid.blocks == 0) return;
  require(grid.blocks <= std::numeric_limits<int32_t>::max() && grid.shared <= kSharedFloats,
          "the step is too large for one launch");
  int current = 0;
  check(cudaGetDevice(&current));
  require(current == launch.device, "the tensors are not on the current GPU");

  cudaLaunchAttribute cooperative{};
  cooperative.id = cudaLaunchAttributeCooperative;
  cooperative.val.cooperative = 1;
  cudaLaunchConfig_t config{};
  config.gridDim.x = static_cast<unsigned>(grid.blocks);
  config.blockDim.x = grid.threads;
  config.gridDim.y = config.gridDim.z = config.blockDim.y = config.blockDim.z = 1;
  config.dynamicSmemBytes = grid.shared * sizeof(float);
  config.stream = reinterpret_cast<cudaStream_t>(launch.stream);
  config.attrs = &cooperative;
  config.numAttrs = grid.cooperative;
  check(cudaLaunchKernelEx(&config, kernel, args));
}

}  // namespace metatgn::cuda
