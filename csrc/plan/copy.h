#pragma once

#include <cstdint>
#include <deque>
#include <limits>

namespace metatgn {

// A time has two forms. Its *tick* orders it exactly. Its *stamp* measures gaps.
using Tick = int64_t;
constexpr Tick kNever = std::numeric_limits<Tick>::min();

// One event on one level.
struct Copy {
  Tick release;
  double stamp;
  int32_t src, dst, event, level;
};

// Copies that wait for their release.
struct Queue {
  std::deque<Copy> copies;
  Tick last = kNever;  // the latest release ever queued
  int64_t taken = 0;   // how many have left it

  bool has_due(size_t count, Tick now) const {
    return copies.size() >= count && copies[count - 1].release < now;
  }

  Copy pop() {
    const Copy copy = copies.front();
    copies.pop_front();
    ++taken;
    return copy;
  }
};

}  // namespace metatgn
