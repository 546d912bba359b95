#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "plan/copy.h"

namespace metatgn {

struct Neighbor {
  Tick release;
  double stamp;
  int32_t node, event;
};

// Lists of a node's events in either direction, in order of release.
class Adjacency {
 public:
  static constexpr size_t kAll = SIZE_MAX / 2;

  // A list may forget all but its last `kept` events.
  explicit Adjacency(size_t kept) : kept_(kept) {}

  void resize(size_t lists) { lists_.resize(lists); }

  void add(int32_t list, const Neighbor& neighbor) {
    auto& events = lists_[list];
    if (events.size() == events.capacity() && events.size() > kept_ + kept_ / 2)
      events.erase(events.begin(), events.end() - kept_);
    events.push_back(neighbor);
  }

  // The last `count` neighbours released before `tick`, or all if there are fewer. Oldest first.
  std::span<const Neighbor> latest(int32_t list, size_t count, Tick tick) const {
    std::span<const Neighbor> found = lists_[list];
    const auto earlier = [tick](const Neighbor& neighbor) { return neighbor.release < tick; };
    if (!found.empty() && !earlier(found.back())) {
      found = {found.begin(), std::partition_point(found.begin(), found.end(), earlier)};
    }
    return found.last(std::min(count, found.size()));
  }

 private:
  size_t kept_;
  std::vector<std::vector<Neighbor>> lists_;
};

}  // namespace metatgn
