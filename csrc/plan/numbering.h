#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace metatgn {

// Numbers distinct keys 0, 1, 2... as they first appear. Its size follows the keys seen and not
// their range, which keeps the cost of a step independent of the size of the graph.
template <class Key>
class Numbering {
 public:
  explicit Numbering(size_t expected = 0) { rebuild(expected); }

  int32_t operator()(Key key) {
    int32_t& cell = cells_[probe(key)];
    if (cell >= 0) return cell;
    const auto number = cell = static_cast<int32_t>(keys_.size());
    keys_.push_back(key);
    if (2 * keys_.size() > cells_.size()) rebuild(keys_.size());
    return number;
  }

  // The number of a key, or -1 if it has none.
  int32_t find(Key key) const { return cells_[probe(key)]; }

  const std::vector<Key>& keys() const { return keys_; }

 private:
  size_t probe(Key key) const {
    size_t at = (static_cast<uint64_t>(key) * 0x9E3779B97F4A7C15u) >> (64 - bits_);
    while (cells_[at] >= 0 && keys_[cells_[at]] != key) at = (at + 1) & (cells_.size() - 1);
    return at;
  }

  void rebuild(size_t room) {
    while ((size_t{1} << bits_) < 2 * room) ++bits_;
    cells_.assign(size_t{1} << bits_, -1);
    int32_t number = 0;
    for (Key key : keys_) cells_[probe(key)] = number++;
  }

  int bits_ = 4;
  std::vector<int32_t> cells_;  // numbers, or -1
  std::vector<Key> keys_;
};

}  // namespace metatgn
