#pragma once

#include <vector>

#include "../kernels.h"

namespace metatgn::cuda {

extern const Backend backend;

// The compute capabilities that the kernels were compiled for, such as 800 and 900.
std::vector<int> architectures();

}  // namespace metatgn::cuda
