#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace metatgn {

struct Neighbor {
  int32_t node;
  int32_t event;
  double stamp;
};

// Each node's events in either direction, in the order in which they were fed. Append-only.
class Adjacency {
 public:
  void resize(int32_t nodes) { lists_.resize(nodes); }

  void add(int32_t src, int32_t dst, int32_t event, double stamp) {
    lists_[src].push_back({dst, event, stamp});
    if (dst != src) lists_[dst].push_back({src, event, stamp});
  }

  // The last `count` neighbours of `node`, or all if it has fewer. Oldest first.
  std::span<const Neighbor> latest(int32_t node, size_t count) const {
    return std::span(lists_[node]).last(std::min(count, lists_[node].size()));
  }

 private:
  std::vector<std::vector<Neighbor>> lists_;
};

}  // namespace metatgn
