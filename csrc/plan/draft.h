// A step as the planner writes it down, in stream order, before it is laid out as a `Plan`.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "plan/plan.h"

namespace metatgn {

// Where a state is: a slot of the table if not negative, otherwise the output of update `~ref`.
using Ref = int32_t;

constexpr bool is_stored(Ref ref) { return ref >= 0; }

struct Draft {
  struct Read {  // of a neighbour
    Ref state;
    int32_t event;
    double age;
  };
  struct Range {  // of `reads`
    size_t first = 0, size = 0;
  };
  struct Update {
    int32_t node;
    Ref own, other;
    int32_t event;
    double gap;
    Range reads;
  };
  struct Query {
    int32_t node;
    Ref state;
    double age;
    Range reads;
  };
  struct Commit {
    int32_t slot;
    Ref state;
    bool message = false;  // store the update's message row, not its state
  };

  Ref add(const Update& update) {
    updates.push_back(update);
    return ~static_cast<Ref>(updates.size() - 1);
  }

  std::span<const Read> operator[](Range range) const {
    return std::span(reads).subspan(range.first, range.size);
  }

  std::vector<Update> updates;
  std::vector<Query> queries;
  std::vector<Read> reads;
  std::vector<Commit> commits;
  int32_t predictions = 0;
};

struct Layout {
  int32_t slots_per_node;
  int32_t query_neighbors, update_neighbors;
  bool message_rows;
  bool gradient;
};

// Number the rows and events of a draft, and group its updates into waves.
Plan lay_out(const Draft& draft, const Layout& layout, int threads);

}  // namespace metatgn
