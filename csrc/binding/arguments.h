// The one place where tensors from Python become pointers. They arrive as DLPack capsules, so the
// module needs no libtorch and trusts no shape but the tensor's own.
#pragma once

#include <pybind11/pybind11.h>

#include <algorithm>
#include <string>
#include <type_traits>

#include "kernels.h"

namespace metatgn {

// The keyword arguments of one kernel call: on the CPU with `threads`, or on a GPU with `device`
// and `stream`. Indices on a GPU cannot be read from here, and are left to the kernels to check.
class Arguments {
 public:
  static constexpr int64_t kAny = -1;

  explicit Arguments(const pybind11::kwargs& given)
      : given_(given),
        on_gpu_(given.contains("stream")),
        device_(on_gpu_ ? scalar<int>("device") : 0) {}

  bool on_gpu() const { return on_gpu_; }

  bool has(const char* name) const { return given_.contains(name); }

  Launch launch() const {
    if (on_gpu_) return {0, device_, scalar<uintptr_t>("stream")};
    return {std::clamp(scalar<int>("threads"), 1, 256), 0, 0};
  }

  template <class T>
  T scalar(const char* name) const {
    return given_[name].cast<T>();
  }

  template <class T>
  Span<T> span(const char* name, int64_t size = kAny) const {
    const Tensor& tensor = checked<T>(name, {size});
    return {tensor.first<T>(), tensor.shape[0]};
  }

  template <class T>
  Matrix<T> matrix(const char* name, int64_t rows = kAny, int64_t cols = kAny) const {
    const Tensor& tensor = checked<T>(name, {rows, cols});
    const int64_t stride = tensor.strides ? tensor.strides[0] : tensor.shape[1];
    return {tensor.first<T>(), tensor.shape[0], tensor.shape[1], stride};
  }

  // Indices, which must all lie in [low, end).
  Span<const int32_t> indices(const char* name, int64_t size, int64_t low, int64_t end) const {
    const auto values = span<const int32_t>(name, size);
    check_range(name, values.data, values.size, low, end);
    return values;
  }

  Matrix<const int32_t> indices(const char* name, int64_t rows, int64_t cols, int64_t low,
                                int64_t end) const {
    const auto values = matrix<const int32_t>(name, rows, cols);
    check(values.rows <= 1 || values.cols == 0 || values.stride == values.cols, name,
          "is not contiguous");
    check_range(name, values.data, values.rows * values.cols, low, end);
    return values;
  }

  // Boundaries of consecutive pieces of [0, end).
  Span<const int32_t> offsets(const char* name, int64_t size, int64_t end) const {
    const auto values = indices(name, size, 0, end + 1);
    check(values.size > 0 && (on_gpu_ || std::is_sorted(values.data, values.data + values.size)),
          name, "must rise");
    return values;
  }

  static void check(bool condition, const char* name, const char* complaint) {
    if (!condition) throw pybind11::value_error(std::string(name) + " " + complaint);
  }

 private:
  // DLTensor, whose layout the DLPack standard fixes.
  struct Tensor {
    void* data;
    int32_t device_type, device_id;
    int32_t ndim;
    uint8_t type_code, type_bits;
    uint16_t type_lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;

    template <class T>
    T* first() const {
      return reinterpret_cast<T*>(static_cast<char*>(data) + byte_offset);
    }
  };
  static constexpr int kCpu = 1, kCuda = 2, kIntCode = 0, kFloatCode = 2;

  template <class T>
  const Tensor& checked(const char* name, std::initializer_list<int64_t> shape) const {
    const auto* tensor =
        static_cast<const Tensor*>(PyCapsule_GetPointer(given_[name].ptr(), "dltensor"));
    if (!tensor) throw pybind11::error_already_set();
    check(on_gpu_ ? tensor->device_type == kCuda && tensor->device_id == device_
                  : tensor->device_type == kCpu,
          name, "is on the wrong device");
    check(tensor->type_code == (std::is_integral_v<T> ? kIntCode : kFloatCode) &&
              tensor->type_bits == 8 * sizeof(T) && tensor->type_lanes == 1,
          name, "has the wrong dtype");
    const auto matches = [](int64_t wanted, int64_t size) {
      return wanted == kAny || wanted == size;
    };
    check(std::equal(shape.begin(), shape.end(), tensor->shape, tensor->shape + tensor->ndim,
                     matches),
          name, "has the wrong shape");
    const int last = tensor->ndim - 1;
    check(!tensor->strides || tensor->strides[last] == 1 || tensor->shape[last] <= 1 ||
              tensor->shape[0] == 0,
          name, "is not contiguous");
    return *tensor;
  }

  void check_range(const char* name, const int32_t* values, int64_t size, int64_t low,
                   int64_t end) const {
    if (size == 0 || on_gpu_) return;
    int32_t least = values[0], most = values[0];
    for (int64_t i = 1; i < size; ++i) {
      least = std::min(least, values[i]);
      most = std::max(most, values[i]);
    }
    check(least >= low && most < end, name, "is out of range");
  }

  const pybind11::kwargs& given_;
  const bool on_gpu_;
  const int device_;
};

}  // namespace metatgn
