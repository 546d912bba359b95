// A flat array of state. It can be saved as it is, and can start from a file's mapped bytes, so
// that opening a snapshot reads only what is used. Since those come from outside, every index is
// checked.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <new>
#include <span>
#include <type_traits>
#include <utility>

#include "require.h"
#include "state/undo.h"

namespace metatgn {

template <class T>
class Store {
  static_assert(std::is_trivially_copyable_v<T> && alignof(T) <= alignof(std::max_align_t));

 public:
  Store() = default;
  explicit Store(size_t size) { resize(size); }
  Store(Store&& other) noexcept { swap(other); }
  Store& operator=(Store&& other) noexcept { return swap(other), *this; }
  ~Store() {
    if (is_owned_) std::free(data_);
  }

  size_t size() const { return size_; }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  const T& operator[](size_t index) const { return *checked(index, 1); }
  std::span<const T> part(size_t first, size_t count) const {
    return {checked(first, count), count};
  }

  // To change an item in a way that `undo` can take back.
  T& edit(Undo& undo, size_t index) {
    T& item = *checked(index, 1);
    if (undo.is_on()) undo.note([this, index, old = item] { data_[index] = old; });
    return item;
  }

  // These change it for good.
  std::span<T> overwrite(size_t first, size_t count) { return {checked(first, count), count}; }
  void resize(size_t size, const T& blank = {}) {
    if (size > capacity_) reserve(std::max(size, capacity_ + capacity_ / 2));
    if (size > size_) std::fill(data_ + size_, data_ + size, blank);
    size_ = size;
  }
  void push_back(const T& item) { resize(size_ + 1, item); }

  std::span<const std::byte> bytes() const { return std::as_bytes(std::span(data_, size_)); }

  // Take the first `used` bytes of `room` as the items, and grow into the rest. It must outlive
  // this.
  void adopt(std::span<std::byte> room, size_t used) {
    const bool is_aligned = reinterpret_cast<uintptr_t>(room.data()) % alignof(T) == 0;
    require(is_aligned && used <= room.size() && used % sizeof(T) == 0, kDamaged);
    *this = {};
    data_ = reinterpret_cast<T*>(room.data());
    size_ = used / sizeof(T), capacity_ = room.size() / sizeof(T), is_owned_ = false;
  }

  static constexpr const char* kDamaged = "the stored state does not hold together";

 private:
  T* checked(size_t first, size_t count) const {
    require(count <= size_ && first <= size_ - count, kDamaged);
    return data_ + first;
  }

  // A large block is moved by remapping its pages, so growth never holds two copies.
  void reserve(size_t capacity) {
    void* room = std::realloc(is_owned_ ? data_ : nullptr, capacity * sizeof(T));
    if (!room) throw std::bad_alloc();
    if (!is_owned_) std::memcpy(room, data_, size_ * sizeof(T));
    data_ = static_cast<T*>(room), capacity_ = capacity, is_owned_ = true;
  }

  void swap(Store& other) {
    std::swap(data_, other.data_), std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_), std::swap(is_owned_, other.is_owned_);
  }

  T* data_ = nullptr;
  size_t size_ = 0, capacity_ = 0;
  bool is_owned_ = true;
};

}  // namespace metatgn
