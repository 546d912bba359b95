// A log of changes that can be taken back, newest first. It is how a late event costs only as much
// as it is late by.
#pragma once

#include <cstddef>
#include <deque>
#include <functional>

#include "require.h"

namespace metatgn {

class Undo {
 public:
  // Changes are noted only while there is a mark to go back to.
  bool is_on() const { return !marks_.empty(); }
  size_t marks() const { return marks_.size(); }

  void mark() { marks_.push_back(0); }

  template <class Revert>
  void note(Revert&& revert) {
    if (!is_on()) return;
    reverts_.emplace_back(std::forward<Revert>(revert));
    ++marks_.back();
  }

  // Go back over the newest so many marks, and drop them.
  void rewind(size_t count) {
    require(count <= marks(), "there are not so many marks");
    for (; count > 0; --count, marks_.pop_back()) {
      for (size_t left = marks_.back(); left > 0; --left, reverts_.pop_back()) reverts_.back()();
    }
  }

  // Keep only the newest so many marks.
  void keep(size_t count) {
    for (; marks() > count; marks_.pop_front())
      reverts_.erase(reverts_.begin(), reverts_.begin() + marks_.front());
  }

 private:
  std::deque<size_t> marks_;  // how many changes followed each
  std::deque<std::function<void()>> reverts_;
};

}  // namespace metatgn
