#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace metatgn {

// A value for each node, of which few are in use. Clearing costs only those.
template <class Value>
class Sparse {
 public:
  void resize(size_t nodes) { places_.resize(nodes); }

  Value& at(int32_t node) {
    if (!places_.at(node)) {
      places_[node] = static_cast<int32_t>(values_.size());
      values_.emplace_back();
      nodes_.push_back(node);
    }
    return values_[places_[node]];
  }

  const Value& operator[](int32_t node) const { return values_[places_.at(node)]; }
  const std::vector<int32_t>& nodes() const { return nodes_; }

  void clear() {
    for (const int32_t node : nodes_) places_[node] = 0;
    nodes_.clear();
    values_.resize(1);
  }

 private:
  std::vector<int32_t> places_, nodes_;
  std::vector<Value> values_{Value{}};  // the first stands for every node that is not in use
};

}  // namespace metatgn
