// A list for each node, all in one `Store`.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "state/store.h"

namespace metatgn {

template <class T>
class Lists {
 public:
  struct Place {
    uint64_t first = 0;
    uint32_t size = 0, capacity = 0;
  };

  void resize(size_t lists) { places_.resize(lists); }

  size_t size(size_t list) const { return places_[list].size; }
  // Valid until any list changes.
  std::span<const T> operator[](size_t list) const {
    const Place& place = places_[list];
    return items_.part(place.first, place.size);
  }
  std::span<const T> last(size_t list, size_t most) const {
    const auto items = (*this)[list];
    return items.last(std::min(most, items.size()));
  }

  void push_back(Undo& undo, size_t list, const T& item) {
    Place& place = places_.edit(undo, list);
    if (place.size >= place.capacity) move_to_larger_block(undo, place);
    items_.edit(undo, place.first + place.size++) = item;
  }

  std::span<T> edit(Undo& undo, size_t list) {
    const Place place = places_[list];
    const auto items = items_.overwrite(place.first, place.size);
    if (undo.is_on()) {
      undo.note([this, first = place.first, old = std::vector(items.begin(), items.end())] {
        std::ranges::copy(old, items_.overwrite(first, old.size()).begin());
      });
    }
    return items;
  }

  void keep_last(Undo& undo, size_t list, size_t count) {
    const auto items = edit(undo, list);
    std::ranges::copy(items.last(count), items.begin());
    places_.edit(undo, list).size = static_cast<uint32_t>(count);
  }

  // Closes all gaps, which would only make a snapshot larger. No undo can reach across this.
  void compact() {
    Store<T> items;
    for (Place& place : places_.overwrite(0, places_.size())) {
      const size_t first = items.size();
      items.resize(first + place.size);
      std::ranges::copy(items_.part(place.first, place.size),
                        items.overwrite(first, place.size).begin());
      place = {first, place.size, place.size};
    }
    items_ = std::move(items);
    free_blocks_ = {};
  }

  Store<Place>& places() { return places_; }
  Store<T>& items() { return items_; }

 private:
  void move_to_larger_block(Undo& undo, Place& place) {
    const auto old = items_.part(place.first, place.size).size();
    require(old < (size_t{1} << 31), "a list is too long");
    const uint32_t capacity = std::bit_ceil(std::max<uint32_t>(old + 1, 2));
    const size_t first = take_block(capacity);
    std::ranges::copy(items_.part(place.first, old), items_.overwrite(first, old).begin());
    if (undo.is_on()) {  // The list may have to move back.
      undo.note([this, first, capacity] { free_block(first, capacity); });
    } else if (std::has_single_bit(place.capacity)) {
      free_block(place.first, place.capacity);
    }
    place.first = first, place.capacity = capacity;
  }

  size_t take_block(uint32_t capacity) {
    auto& free = free_blocks_[std::countr_zero(capacity)];
    if (free.empty()) {
      items_.resize(items_.size() + capacity);
      return items_.size() - capacity;
    }
    const size_t first = free.back();
    free.pop_back();
    return first;
  }

  void free_block(size_t first, uint32_t capacity) {
    free_blocks_[std::countr_zero(capacity)].push_back(first);
  }

  Store<Place> places_;
  Store<T> items_;
  std::array<std::vector<size_t>, 32> free_blocks_;  // by the logarithm of their size
};

}  // namespace metatgn
