// The threads of the CPU kernels and the planner. They are OpenMP's, and so the same as torch's.
#pragma once

#include <algorithm>
#include <cstdint>
#include <exception>
#include <functional>

namespace metatgn::team {

// Calls `work` on each of at most that many threads, this one included.
void run(int threads, const std::function<void()>& work);

// The rest is for the threads of a team.
int rank();
int size();
void barrier();

// Calls visit(first, count) on this thread's part of [first, end), in pieces of at most `most`. A
// thread's pieces are adjacent, so that two cores seldom write to one cache line.
template <class Visit>
void own_part(int64_t first, int64_t end, int64_t most, Visit visit) {
  const int64_t each = (end - first + size() - 1) / size();
  const int64_t own_first = first + rank() * each, own_end = std::min(end, own_first + each);
  for (int64_t at = own_first; at < own_end; at += most) visit(at, std::min(most, own_end - at));
}

// The same, and waits until all threads have done theirs.
template <class Visit>
void share(int64_t first, int64_t end, int64_t most, Visit visit) {
  own_part(first, end, most, visit);
  barrier();
}

// Does two independent jobs, at once if there are two threads. Either may throw.
inline void both(int threads, const std::function<void()>& first,
                 const std::function<void()>& second) {
  std::exception_ptr failures[2];
  run(std::clamp(threads, 1, 2), [&] {
    own_part(0, 2, 1, [&](int64_t job, int64_t) {
      try {
        job ? second() : first();
      } catch (...) {
        failures[job] = std::current_exception();
      }
    });
  });
  for (const auto& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace metatgn::team
