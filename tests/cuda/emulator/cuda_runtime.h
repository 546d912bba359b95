// Stands in for the CUDA toolkit's header, so that a host compiler builds csrc/cuda as it is.
#pragma once

#include <cstddef>
#include <functional>

#define __host__
#define __device__
#define __global__
#define __shared__
#define __launch_bounds__(...)
#define __CUDA_ARCH_LIST__ 0

struct dim3 {
  unsigned x, y, z;
};

// The scheduler sets these whenever it switches threads.
extern dim3 threadIdx, blockIdx, blockDim, gridDim;
extern "C" float (*emulated_shared)[];

// Turns the kernels' declaration of their shared array into the declaration of that pointer.
#define shared_floats (*emulated_shared)
namespace metatgn::cuda {
extern "C" float (*emulated_shared)[];
}

void __syncthreads();
float __shfl_xor_sync(unsigned mask, float value, int bit);
void __trap();

using cudaError_t = const char*;
using cudaStream_t = struct Stream*;
constexpr cudaError_t cudaSuccess = nullptr, cudaErrorLaunchOutOfResources = "out of resources";
enum { cudaDevAttrMultiProcessorCount, cudaLaunchAttributeCooperative };

struct cudaLaunchAttribute {
  int id;
  struct {
    int cooperative;
  } val;
};

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
  cudaLaunchAttribute* attrs;
  unsigned numAttrs;
};

namespace emulator {
int processors();
cudaError_t launch(const cudaLaunchConfig_t& config, const std::function<void()>& kernel);
}  // namespace emulator

inline const char* cudaGetErrorString(cudaError_t error) { return error; }
inline cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }

inline cudaError_t cudaDeviceGetAttribute(int* value, int /*attribute*/, int /*device*/) {
  return *value = emulator::processors(), cudaSuccess;
}

template <class Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel, int, size_t) {
  return *blocks = 1, cudaSuccess;
}

template <class Args>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Args),
                               const Args& args) {
  return emulator::launch(*config, [&] { kernel(args); });
}
