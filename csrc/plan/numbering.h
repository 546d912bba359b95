#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "state/store.h"

namespace metatgn {

// Numbers distinct keys 0, 1, 2... as they first appear. Its size follows the keys seen and not
// their range, which keeps the cost of a step independent of the size of the graph.
template <class Key>
class Numbering {
 public:
  explicit Numbering(size_t expected = 0) { rebuild(expected); }

  int32_t operator()(Key key) {
    int32_t& cell = cell_of(key);
    if (cell >= 0) return cell;
    const auto number = cell = static_cast<int32_t>(keys_.size());
    keys_.push_back(key);
    if (2 * keys_.size() > cells_.size()) rebuild(keys_.size());
    return number;
  }

  // The same, in a way that `undo` can take back.
  int32_t operator()(Undo& undo, Key key) {
    const size_t known = keys_.size();
    const int32_t number = (*this)(key);
    if (keys_.size() > known) {
      // No other key has probed past the newest one's cell.
      undo.note([this, key] { cell_of(key) = -1, keys_.resize(keys_.size() - 1); });
    }
    return number;
  }

  // The number of a key, or -1 if it has none.
  int32_t find(Key key) const { return cells_[probe(key)]; }

  const Store<Key>& keys() const { return keys_; }

  template <class Visit>
  void state(Visit& visit) {
    visit(cells_), visit(keys_);
    require(cells_.size() > 1 && std::has_single_bit(cells_.size()), cells_.kDamaged);
  }

 private:
  int32_t& cell_of(Key key) { return cells_.overwrite(probe(key), 1)[0]; }

  size_t probe(Key key) const {
    const int32_t* cells = cells_.begin();
    const size_t mask = cells_.size() - 1;
    size_t at = (static_cast<uint64_t>(key) * 0x9E3779B97F4A7C15u) >> std::countl_zero(mask);
    while (cells[at] >= 0 && keys_[cells[at]] != key) at = (at + 1) & mask;
    return at;
  }

  void rebuild(size_t room) {
    cells_.resize(0);
    cells_.resize(std::bit_ceil(std::max<size_t>(2 * room, 16)), -1);
    int32_t number = 0;
    for (Key key : keys_) cell_of(key) = number++;
  }

  Store<int32_t> cells_;  // numbers, or -1
  Store<Key> keys_;
};

}  // namespace metatgn
