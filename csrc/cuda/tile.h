// The recurrent products of the tower. A wave has few updates, so each is spread over many warps.
//
// The units of a state are cut into panels of kUnits. A warp takes one update and one panel, and
// its lanes are [2 sides, kParts, kUnits]: side 0 multiplies by the own weight and side 1 by the
// other, and a part takes every kParts-th term of a sum. A block keeps to one panel if there are
// blocks enough, so that the panel's weights can stay in shared memory for the whole launch.
#pragma once

#include "cuda/threads.h"

namespace metatgn::cuda {

constexpr int kUnits = 4, kParts = 4, kSideLanes = kParts * kUnits;
constexpr int kTileWarps = 16, kTileThreads = kTileWarps * kLanes;
static_assert(2 * kSideLanes == kLanes);

// How many terms a lane fetches at once: a row of up to 128 takes one trip to memory.
constexpr int kTerms = 32;

__device__ inline int side() { return lane() / kSideLanes; }
__device__ inline int part() { return lane() / kUnits % kParts; }

// One side's weights as [outputs, units, depth], with zeros past the depth.
struct Weights {
  const float* data;
  int64_t output_stride, unit_stride, depth_stride;
  int units, depth;

  __device__ float operator()(int output, int unit, int k) const {
    return k < depth ? data[output * output_stride + unit * unit_stride + k * depth_stride] : 0;
  }
};

// Shared memory is [depth / kParts, outputs, lanes], so that each lane reads a bank of its own.
constexpr int64_t panel_floats(int64_t outputs, int64_t depth) {
  return blocks(depth, kParts * kTerms) * kTerms * outputs * kLanes;
}

// The grid has fewer blocks than panels, or a whole number for each. kResident needs the latter.
template <int kOutputs, bool kResident>
class Panels {
 public:
  // The whole block must call.
  __device__ explicit Panels(const Weights& weights)
      : weights_(weights), panels_(blocks(weights.units, kUnits)) {
    if constexpr (kResident) {
      const int own_unit = unit(blockIdx.x % panels_);
      const int rows = panel_floats(1, weights.depth) / kLanes;
      for (int row = warp(); row < rows; row += kTileWarps) {
        for (int output = 0; output < kOutputs; ++output) {
          resident(row, output) = weights(output, own_unit, row * kParts + part());
        }
      }
      __syncthreads();
    }
  }

  // Visit this warp's share of a wave, with (place in the wave, unit, whether this lane is the one
  // of its side that stores the unit). Neighbouring places go to different blocks.
  template <class Visit>
  __device__ void each_task(Range wave, Visit visit) const {
    const int teams = blocks(gridDim.x, panels_), team = blockIdx.x / panels_;
    for (int panel = blockIdx.x % panels_; panel < panels_; panel += gridDim.x) {
      const bool stores = part() == 0 && panel * kUnits + lane() % kUnits < weights_.units;
      for (int64_t i = wave.first + warp() * teams + team; i < wave.end; i += kTileWarps * teams) {
        visit(i, unit(panel), stores);
      }
    }
  }

  // Add weights[:, unit] . vector to `sums`, then total them over the parts. The whole warp must
  // call; a side with nothing to multiply passes no vector.
  __device__ void multiply(int unit, const float* vector, float (&sums)[kOutputs]) const {
    for (int first = 0; vector && first * kParts < weights_.depth; first += kBatch) {
      float terms[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int k = (first + i) * kParts + part();
        terms[i] = k < weights_.depth ? vector[k] : 0;
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
#pragma unroll
        for (int output = 0; output < kOutputs; ++output) {
          sums[output] += terms[i] * weight(output, unit, first + i);
        }
      }
    }
#pragma unroll
    for (float& sum : sums) sum = total(sum, kParts, kUnits);
  }

 private:
  static constexpr int kBatch = kResident ? kTerms : 8;  // streamed weights need registers too

  // Lanes past the last unit repeat it, and store nothing.
  __device__ int unit(int panel) const {
    const int wanted = panel * kUnits + lane() % kUnits;
    return wanted < weights_.units ? wanted : weights_.units - 1;
  }

  __device__ static float& resident(int row, int output) {
    return shared_floats[(row * kOutputs + output) * kLanes + lane()];
  }

  __device__ float weight(int output, int unit, int row) const {
    return kResident ? resident(row, output) : weights_(output, unit, row * kParts + part());
  }

  const Weights weights_;
  const int panels_;
};

}  // namespace metatgn::cuda
