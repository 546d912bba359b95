#pragma once

#include <vector>

#include "../kernels.h"

namespace metatgn {

namespace portable {
extern const Backend backend;
}
namespace avx2 {
extern const Backend backend;
}
namespace avx512 {
extern const Backend backend;
}

// The builds of the CPU kernels that this processor can run, fastest first.
inline std::vector<const Backend*> cpu_backends() {
  std::vector<const Backend*> found;
#ifdef METATGN_X86
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512f")) found.push_back(&avx512::backend);
    found.push_back(&avx2::backend);
  }
#endif
  found.push_back(&portable::backend);
  return found;
}

}  // namespace metatgn
