#pragma once

#include <stdexcept>

namespace metatgn {

// Python sees a failure as ValueError.
inline void require(bool condition, const char* message) {
  if (!condition) [[unlikely]]
    throw std::invalid_argument(message);
}

}  // namespace metatgn
