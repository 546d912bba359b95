// Who has met whom, in either direction.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>

#include "counts/sparse.h"
#include "plan/numbering.h"
#include "state/lists.h"

namespace metatgn {

class Graph {
 public:
  struct Link {
    int32_t node, pair;
  };

  void resize(size_t nodes) {
    links_.resize(nodes);
    listed_.resize(nodes);
  }

  // Returns the number of the pair. Pairs are numbered from 0 as they first meet.
  int32_t add(Undo& undo, int32_t u, int32_t v) {
    const size_t known = pairs_.keys().size();
    const int32_t pair = pairs_(undo, key(u, v));
    if (static_cast<size_t>(pair) == known) {
      links_.push_back(undo, u, {v, pair});
      if (v != u) links_.push_back(undo, v, {u, pair});
    }
    return pair;
  }

  // Prepares for that many calls of `pair_with`. If they are more than the node's links, it is
  // faster to list those than to look each pair up.
  void look_from(int32_t node, size_t calls) {
    viewer_ = node;
    is_listed_ = calls > degree(node);
    listed_.clear();
    for (const Link& link : newest(node, is_listed_ ? degree(node) : 0))
      listed_.at(link.node) = link.pair + 1;
  }

  // The number of the pair of `other` and the node looked from, or -1 if they have not met.
  int32_t pair_with(int32_t other) const {
    return is_listed_ ? listed_[other] - 1 : pairs_.find(key(viewer_, other));
  }

  size_t degree(int32_t node) const { return links_.size(node); }

  // What a path is multiplied by as it passes a node: one over the root of the degree.
  float degree_weight(int32_t node) const {
    return 1 / std::sqrt(static_cast<float>(std::max<size_t>(degree(node), 1)));
  }

  // At most that many of a node's neighbours, in the order of their first meeting, up to the
  // newest.
  std::span<const Link> newest(int32_t node, size_t most) const { return links_.last(node, most); }

  template <class Visit>
  void state(Visit& visit) {
    pairs_.state(visit), visit(links_);
  }

 private:
  static uint64_t key(int32_t u, int32_t v) {
    return static_cast<uint64_t>(std::min(u, v)) << 32 | static_cast<uint64_t>(std::max(u, v));
  }

  Numbering<uint64_t> pairs_;
  Lists<Link> links_;

  int32_t viewer_ = 0;
  bool is_listed_ = false;
  Sparse<int32_t> listed_;  // one more than each pair's number
};

}  // namespace metatgn
