#include "cpu/team.h"

#ifdef _OPENMP
#include <omp.h>

#include <atomic>
#include <chrono>
#include <fstream>
#include <system_error>
#include <thread>
#include <utility>

namespace metatgn::team {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// OpenMP's threads spin while they wait. That is fastest on cores of their own, and many times
// slower where another program takes the core of the thread that they wait for. But OpenMP stops
// spinning while it has more threads than there are cores. So to back off, we keep an extra
// team of threads alive and asleep.
constexpr auto kWindow = 40ms, kBackOff = 2000ms;
std::atomic<Clock::time_point> back_off_until;
std::atomic_flag backing_off;

void stop_spinning() {
#pragma omp parallel num_threads(omp_get_num_procs() + 1)
  barrier();
  while (Clock::now() < back_off_until.load()) std::this_thread::sleep_until(back_off_until.load());
  backing_off.clear();
}

// How long this thread has queued for a core, as Linux counts it. Elsewhere it stays zero.
std::chrono::nanoseconds queued() {
  int64_t running = 0, waiting = 0;
  std::ifstream("/proc/thread-self/schedstat") >> running >> waiting;
  return std::chrono::nanoseconds(waiting);
}

void back_off_if_crowded() {
  thread_local auto checked = Clock::now();
  thread_local auto waited = queued();
  const auto now = Clock::now();
  if (now - checked < kWindow) return;
  const auto before = std::exchange(waited, queued());
  if (4 * (waited - before) < now - std::exchange(checked, now)) return;
  back_off_until = now + kBackOff;
  try {
    if (!backing_off.test_and_set()) std::thread(stop_spinning).detach();
  } catch (const std::system_error&) {
    // No more threads are allowed, and the work only takes longer.
  }
}

}  // namespace

void run(int threads, const std::function<void()>& work) {
#pragma omp parallel num_threads(threads)
  {
    if (size() > 1) back_off_if_crowded();
    work();
  }
}

int rank() { return omp_get_thread_num(); }
int size() { return omp_get_num_threads(); }

void barrier() {
#pragma omp barrier
}

}  // namespace metatgn::team

#else

namespace metatgn::team {

void run(int, const std::function<void()>& work) { work(); }
int rank() { return 0; }
int size() { return 1; }
void barrier() {}

}  // namespace metatgn::team

#endif
