// Gather, time encoding, softmax and weighted sum, with a block for each head of each query.
// Neighbours are read where they lie, and their ages are encoded on the way.
#include "cuda/encoding.h"
#include "cuda/kernels.h"
#include "cuda/launch.h"

namespace metatgn::cuda {
namespace {

constexpr int kWarps = 4, kThreads = kWarps * kLanes;
constexpr int kBlocks = 8;  // on one processor; with more, registers spill

// The neighbours of this block's query, each a row [state, features, encoded age]. The whole block
// must call each method. Shared memory is [2, neighbors]: products, then factors.
class Neighborhood {
 public:
  // The indices are checked here, once, so that no check holds up the loads of the rows.
  __device__ explicit Neighborhood(const Attention& args)
      : args_(args), query_(blockIdx.x % static_cast<unsigned>(args.queries())) {
    while (count_ < args.neighbors() && args.neighbor_rows[query_][count_] != -1) ++count_;
    for (int k = threadIdx.x; k < count_; k += kThreads) {
      checked(args.neighbor_rows[query_][k], args.states.rows);
      if (args.features.cols) checked(args.neighbor_events[query_][k], args.features.rows);
    }
    __syncthreads();
  }

  __device__ int count() const { return count_; }

  // For each k, neighbour k . vector
  __device__ const float* dot(const float* vector) const {
    for (int k = warp(); k < count_; k += kWarps) {
      float sum = 0;
      each_part([&](int first, int size, auto value) {
#pragma unroll 4
        for (int j = lane(); j < size; j += kLanes) sum += value(k, j) * vector[first + j];
      });
      sum = total(sum);
      if (lane() == 0) shared_floats[k] = sum;
    }
    __syncthreads();
    return shared_floats;
  }

  // result = the sum of factor(k) * neighbour k. `factor` is called once for each place in the
  // list, the empty ones too.
  template <class Factor>
  __device__ void mix(Factor factor, float* result) const {
    float* factors = shared_floats + args_.neighbors();
    for (int k = threadIdx.x; k < args_.neighbors(); k += kThreads) factors[k] = factor(k);
    __syncthreads();
    each_part([&](int first, int size, auto value) {
      for (int j = threadIdx.x; j < size; j += kThreads) {
        float sum = 0;
#pragma unroll 4
        for (int k = 0; k < count_; ++k) sum += factors[k] * value(k, j);
        result[first + j] = sum;
      }
    });
  }

 private:
  // Visit the three parts of a row, with (first column, columns, value of neighbour k at j).
  template <class Visit>
  __device__ void each_part(Visit visit) const {
    const auto &states = args_.states, &features = args_.features;
    visit(0, states.cols, [&](int k, int j) { return states[args_.neighbor_rows[query_][k]][j]; });
    visit(states.cols, features.cols,
          [&](int k, int j) { return features[args_.neighbor_events[query_][k]][j]; });
    visit(states.cols + features.cols, args_.frequencies.size, [&](int k, int j) {
      return encoded(args_.neighbor_ages[query_][k], args_.frequencies[j]);
    });
  }

  const Attention& args_;
  const int64_t query_;
  int count_ = 0;
};

__global__ void __launch_bounds__(kThreads, kBlocks) attend(const AttentionForward args) {
  const Neighborhood neighborhood(args);
  const int64_t at = blockIdx.x;
  const int count = neighborhood.count();
  const float* scores = neighborhood.dot(args.query[at]);
  const auto factor = [&](int k) {
    if (k >= count) return args.weights[at][k] = 0;
    float top = scores[0], sum = 0;
    for (int i = 1; i < count; ++i) top = fmaxf(top, scores[i]);
    for (int i = 0; i < count; ++i) sum += exponential(scores[i] - top);
    args.weights[at][k] = exponential(scores[k] - top) / sum;
    return args.weights[at][k] * args.kept(at, k);
  };
  neighborhood.mix(factor, args.context[at]);
}

__global__ void __launch_bounds__(kThreads, kBlocks)
    differentiate_queries(const AttentionBackward args) {
  const Neighborhood neighborhood(args);
  const int64_t at = blockIdx.x;
  const int count = neighborhood.count();
  const float *products = neighborhood.dot(args.d_context[at]), *weights = args.weights[at];
  const auto d_score = [&](int k) {
    if (k >= count) return args.d_scores[at][k] = 0;
    float mean = 0;
    for (int i = 0; i < count; ++i) mean += weights[i] * (products[i] * args.kept(at, i));
    return args.d_scores[at][k] = weights[k] * (products[k] * args.kept(at, k) - mean);
  };
  neighborhood.mix(d_score, args.d_query[at]);
}

// A state reaches a query's result twice: as a value, and as a key.
__global__ void __launch_bounds__(kThreads) gather_state_gradients(const AttentionBackward args) {
  const auto neighbors = static_cast<int32_t>(args.neighbors());
  each_cell(args.states.rows, args.states.cols, [&](int64_t row, int64_t j) {
    float grad = 0;
    for (int64_t head = 0; head < args.heads && row >= args.constant_rows; ++head) {
      const auto term = [&](int32_t position) {
        const int64_t at = head * args.queries() + position / neighbors, k = position % neighbors;
        return args.weights[at][k] * args.kept(at, k) * args.d_context[at][j] +
               args.d_scores[at][k] * args.query[at][j];
      };
      grad += sum_over_readers(args.readers, row, args.queries() * neighbors, term);
    }
    args.d_states[row][j] = grad;
  });
}

Grid by_query(const Attention& args) { return {args.query.rows, kThreads, 2 * args.neighbors()}; }

}  // namespace

void attention_forward(const AttentionForward& args, Launch launch) {
  start(attend, args, by_query(args), launch);
}

void attention_backward(const AttentionBackward& args, Launch launch) {
  start(differentiate_queries, args, by_query(args), launch);
  const int64_t cells = args.states.rows * args.states.cols;
  start(gather_state_gradients, args, {blocks(cells, kThreads), kThreads}, launch);
}

}  // namespace metatgn::cuda
