// Runs a CUDA launch on one CPU thread, with a fibre for each CUDA thread. A fibre runs until it
// reaches a barrier or a shuffle, and a seeded generator picks the next.
//
// This finds missing and divergent barriers, reads of unwritten shared memory and launches past a
// GPU's limits. It knows nothing of caches or speed. This file is built without the sanitizer,
// which cannot follow the jumps between stacks.
#include <cooperative_groups.h>
#include <cuda_runtime.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>
#include <random>
#include <span>
#include <vector>

dim3 threadIdx, blockIdx, blockDim, gridDim;
float (*emulated_shared)[];

namespace emulator {
namespace {

constexpr unsigned kLanes = 32;
constexpr size_t kStackBytes = 64 << 10, kSharedBytes = 48 << 10;

struct Fibre;
using Barrier = std::vector<Fibre*>;  // those who wait at it

struct Warp {
  Barrier barrier;
  float offers[2][kLanes];  // shuffles alternate, so that a fast lane overwrites nothing unread
};

struct Block {
  unsigned number;
  Barrier barrier;
  std::vector<Warp> warps;
  std::vector<float> shared;
};

using Place = void* [5];

struct Fibre {
  Place start, resume;
  Block* block;
  unsigned thread, shuffles;
};

std::minstd_rand chance;
int processor_count = 1;
unsigned patience = 1;

std::deque<Fibre> fibres;  // kept from launch to launch
std::vector<Fibre*> ready;
Fibre* current;
Place scheduler;
Barrier grid_barrier;
const std::function<void()>* running;
bool cooperative;
size_t unfinished;
cudaError_t failure;

[[gnu::noinline]] void jump(Place to) { __builtin_longjmp(to, 1); }

[[gnu::noinline]] void switch_to(Place to, Place from) {
  if (!__builtin_setjmp(from)) jump(to);
}

void fail(cudaError_t reason) {
  failure = reason;
  jump(scheduler);
}

// The bottom of each fibre's stack. A launch enters it by `start`, however the last one ended.
void live() {
  if (__builtin_setjmp(current->start)) {
    (*running)();
    --unfinished;
  }
  jump(scheduler);
}

[[gnu::noinline]] void add_fibre() {
  current = &fibres.emplace_back();
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  context.uc_stack.ss_size = kStackBytes;
  context.uc_link = nullptr;
  makecontext(&context, live, 0);
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

void wait(Barrier& barrier, size_t expected) {
  barrier.push_back(current);
  if (barrier.size() == expected) {
    ready.insert(ready.end(), barrier.begin(), barrier.end());
    barrier.clear();
  }
  switch_to(scheduler, current->resume);
}

// Run these blocks at once. Of every `patience` picks, one is at random and the others take the
// fibre that woke last, which lets a warp get far ahead of the rest.
void run(std::span<const unsigned> numbers, size_t shared_bytes) {
  std::vector<Block> blocks;
  for (unsigned number : numbers) {
    blocks.push_back({number,
                      {},
                      std::vector<Warp>(blockDim.x / kLanes),
                      std::vector<float>(shared_bytes / sizeof(float), NAN)});
  }
  unfinished = blocks.size() * blockDim.x;
  while (fibres.size() < unfinished) add_fibre();
  ready.clear(), grid_barrier.clear();
  for (size_t i = 0; i < unfinished; ++i) {
    Fibre& fibre = fibres[i];
    fibre.block = &blocks[i / blockDim.x], fibre.thread = i % blockDim.x, fibre.shuffles = 0;
    std::copy(std::begin(fibre.start), std::end(fibre.start), fibre.resume);
    ready.push_back(&fibre);
  }
  while (!ready.empty() && !failure) {
    if (chance() % patience == 0) std::swap(ready[chance() % ready.size()], ready.back());
    current = ready.back();
    ready.pop_back();
    threadIdx.x = current->thread, blockIdx.x = current->block->number;
    emulated_shared = reinterpret_cast<float (*)[]>(current->block->shared.data());
    switch_to(current->resume, scheduler);
  }
  if (unfinished && !failure) failure = "threads wait at a barrier that others never reach";
}

}  // namespace

int processors() { return processor_count; }

cudaError_t launch(const cudaLaunchConfig_t& config, const std::function<void()>& kernel) {
  gridDim = config.gridDim, blockDim = config.blockDim;
  cooperative = config.numAttrs && config.attrs->val.cooperative;
  if (gridDim.x == 0 || blockDim.x == 0 || blockDim.x > 1024 || blockDim.x % kLanes ||
      gridDim.y * gridDim.z * blockDim.y * blockDim.z != 1 ||
      config.dynamicSmemBytes > kSharedBytes) {
    return "invalid launch configuration";
  }
  const size_t room = processor_count;
  if (cooperative && gridDim.x > room) return "too many blocks in cooperative launch";

  std::vector<unsigned> order(gridDim.x);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), chance);
  running = &kernel, failure = cudaSuccess;
  for (size_t first = 0; first < order.size() && !failure; first += room) {
    run({&order[first], std::min(room, order.size() - first)}, config.dynamicSmemBytes);
  }
  return failure;
}

// Called from Python: the schedule of the launches to come, and how many blocks the GPU holds.
extern "C" [[gnu::visibility("default")]] void emulate(int seed, int processors) {
  chance.seed(seed + 1);
  patience = 1u << seed % 4 * 3;
  processor_count = processors;
}

}  // namespace emulator

using namespace emulator;

void __syncthreads() { wait(current->block->barrier, blockDim.x); }

void cooperative_groups::grid_group::sync() const {
  if (!cooperative) fail("a grid barrier needs a cooperative launch");
  wait(grid_barrier, size_t{gridDim.x} * blockDim.x);
}

float __shfl_xor_sync(unsigned mask, float value, int bit) {
  if (mask != 0xffffffff) fail("only shuffles of a whole warp are emulated");
  Warp& warp = current->block->warps[current->thread / kLanes];
  float* offers = warp.offers[current->shuffles++ % 2];
  const unsigned lane = current->thread % kLanes;
  offers[lane] = value;
  wait(warp.barrier, kLanes);
  return offers[lane ^ bit];
}

void __trap() { fail("a kernel trapped: an index is out of range"); }
