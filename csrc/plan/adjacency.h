#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>

#include "plan/copy.h"
#include "state/lists.h"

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
  explicit Adjacency(size_t kept)
      : kept_(kept), most_(kept == kAll ? kAll : std::bit_ceil(kept + kept / 2 + 1)) {}

  void resize(size_t lists) { lists_.resize(lists); }

  void add(Undo& undo, int32_t list, const Neighbor& neighbor) {
    if (lists_.size(list) >= most_) lists_.keep_last(undo, list, kept_);
    lists_.push_back(undo, list, neighbor);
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

  template <class Visit>
  void state(Visit& visit) {
    visit(lists_);
  }

 private:
  size_t kept_, most_;
  Lists<Neighbor> lists_;
};

}  // namespace metatgn
