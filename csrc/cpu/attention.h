// Gather, time encoding, softmax and weighted sum, for one query and all within L1.
#pragma once

#include <limits>
#include <vector>

#include "cpu/encoding.h"

namespace metatgn {
inline namespace METATGN_ISA {

constexpr int kChains = 4;  // independent sums, to hide the latency of a multiply-add

// One query's neighbours, each a row [state, features, encoded age] padded with zeros.
class Neighborhood {
 public:
  explicit Neighborhood(const Attention& args)
      : args_(args),
        encoder_(args.frequencies),
        stride_(blocks(args.width(), kChains * kLanes) * kChains),
        rows_((args.neighbors() + 1) * stride_),
        factors_(args.neighbors()) {}

  // Returns the number of neighbours.
  int64_t gather(int64_t query) {
    const int64_t dim = args_.states.cols, features = args_.features.cols;
    const int32_t* rows = args_.neighbor_rows[query];
    for (count_ = 0; count_ < args_.neighbors() && rows[count_] >= 0; ++count_) {
      float* to = row(count_);
      copy(args_.states[rows[count_]], dim, to);
      if (features) copy(args_.features[args_.neighbor_events[query][count_]], features, to + dim);
      encoder_(args_.neighbor_ages[query][count_], to + dim + features);
    }
    return count_;
  }

  // Room for one number for each neighbour.
  float* factors() { return factors_.data(); }

  // products[k] = neighbour k . vector
  void dot(const float* vector, float* products) {
    float* padded = row(args_.neighbors());
    copy(vector, args_.width(), padded);
    for (int64_t k = 0; k < count_; ++k) {
      const float* neighbor = row(k);
      Vec sums[kChains] = {};
      for (int64_t i = 0; i < stride_ * kLanes; i += kChains * kLanes) {
#pragma GCC unroll 4
        for (int c = 0; c < kChains; ++c) {
          sums[c] += load(neighbor + i + c * kLanes) * load(padded + i + c * kLanes);
        }
      }
      products[k] = total((sums[0] + sums[1]) + (sums[2] + sums[3]));
    }
  }

  // result = the sum of factors[k] * neighbour k
  void mix(const float* factors, float* result) {
    const int64_t width = args_.width();
    for (int64_t i = 0; i < width; i += kChains * kLanes) {
      Vec sums[kChains] = {};
      for (int64_t k = 0; k < count_; ++k) {
#pragma GCC unroll 4
        for (int c = 0; c < kChains; ++c) sums[c] += factors[k] * load(row(k) + i + c * kLanes);
      }
#pragma GCC unroll 4
      for (int c = 0; c < kChains; ++c) {
        if (const int64_t at = i + c * kLanes; at < width) store(result + at, sums[c], width - at);
      }
    }
  }

 private:
  struct Aligned {
    Vec value;
  };

  static void copy(const float* from, int64_t size, float* to) {
    std::memcpy(to, from, size * sizeof(float));
  }
  float* row(int64_t k) { return reinterpret_cast<float*>(rows_.data() + k * stride_); }

  const Attention args_;
  const TimeEncoder encoder_;
  const int64_t stride_;       // in vectors
  std::vector<Aligned> rows_;  // the last one holds the operand of `dot`
  std::vector<float> factors_;
  int64_t count_ = 0;
};

inline void softmax(float* values, int64_t count) {
  float top = -std::numeric_limits<float>::infinity(), sum = 0;
  for (int64_t k = 0; k < count; ++k) top = std::max(top, values[k]);
  for (int64_t k = 0; k < count; k += kLanes) {
    store(values + k, exponential(load(values + k, count - k) - top), count - k);
  }
  for (int64_t k = 0; k < count; ++k) sum += values[k];
  for (int64_t k = 0; k < count; ++k) values[k] /= sum;
}

// A state reaches a query's result twice: as a value, and as a key.
inline void gather_state_gradient(const AttentionBackward& args, int64_t row) {
  const int64_t dim = args.states.cols;
  const auto& [offsets, positions] = args.readers;
  float* grad = args.d_states[row];
  std::fill_n(grad, dim, 0.0f);
  if (row < args.constant_rows || row + 1 >= offsets.size) return;
  for (int32_t i = offsets[row]; i < offsets[row + 1]; ++i) {
    const int64_t k = positions[i] % args.neighbors();
    for (int64_t head = 0; head < args.heads; ++head) {
      const int64_t at = head * args.queries() + positions[i] / args.neighbors();
      const float as_value = args.weights[at][k] * args.kept(at, k);
      const float as_key = args.d_scores[at][k];
      const float *d_context = args.d_context[at], *query = args.query[at];
#pragma omp simd
      for (int64_t j = 0; j < dim; ++j) grad[j] += as_value * d_context[j] + as_key * query[j];
    }
  }
}

inline void attend(const AttentionForward& args, int64_t query, Neighborhood& neighborhood) {
  const int64_t count = neighborhood.gather(query);
  for (int64_t head = 0; head < args.heads; ++head) {
    const int64_t at = head * args.queries() + query;
    float *weights = args.weights[at], *factors = neighborhood.factors();
    neighborhood.dot(args.query[at], weights);
    softmax(weights, count);
    std::fill(weights + count, weights + args.neighbors(), 0.0f);
    for (int64_t k = 0; k < count; ++k) factors[k] = weights[k] * args.kept(at, k);
    neighborhood.mix(factors, args.context[at]);
  }
}

// The gradients of a query and of its scores.
inline void differentiate(const AttentionBackward& args, int64_t query,
                          Neighborhood& neighborhood) {
  const int64_t count = neighborhood.gather(query);
  for (int64_t head = 0; head < args.heads; ++head) {
    const int64_t at = head * args.queries() + query;
    const float* weights = args.weights[at];
    float* d_scores = args.d_scores[at];
    neighborhood.dot(args.d_context[at], d_scores);
    float mean = 0;
    for (int64_t k = 0; k < count; ++k) {
      d_scores[k] *= args.kept(at, k);
      mean += weights[k] * d_scores[k];
    }
    for (int64_t k = 0; k < count; ++k) d_scores[k] = weights[k] * (d_scores[k] - mean);
    neighborhood.mix(d_scores, args.d_query[at]);
  }
}

}  // namespace METATGN_ISA
}  // namespace metatgn
