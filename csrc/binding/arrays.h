// NumPy arrays as arguments.
#pragma once

#include <pybind11/numpy.h>

#include <span>

namespace metatgn {

// Only casts that keep every value are made.
template <class T>
using Array = pybind11::array_t<T, pybind11::array::c_style>;

template <class T>
std::span<const T> view(const Array<T>& array) {
  return {array.data(), static_cast<size_t>(array.size())};
}

}  // namespace metatgn
