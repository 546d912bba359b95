// Gather, time encoding, softmax and weighted sum, for one query and all within L1.
#pragma once

#include <limits>
#include <vector>

#include "cpu/encoding.h"
#include "cpu/gradients.h"
#include "cpu/tile.h"

namespace metatgn {
inline namespace METATGN_ISA {

// One head's rows of the key and value matrices, packed for the two directions of a pass.
struct Head {
  int64_t number, first_unit, units;
  Product widen;   // from the head's units to the width of a neighbour
  Product narrow;  // and back

  // A head's first unit and their number, as torch.tensor_split divides them.
  static std::pair<int64_t, int64_t> share_of(int64_t units, int64_t heads, int64_t head) {
    return {head * (units / heads) + std::min(head, units % heads),
            units / heads + (head < units % heads)};
  }

  static std::vector<Head> pack(Matrix<const float> widening, Matrix<const float> narrowing,
                                int64_t count) {
    std::vector<Head> heads;
    for (int64_t head = 0; head < count; ++head) {
      const auto [first, units] = share_of(widening.rows, count, head);
      heads.push_back({head, first, units, Product(widening.part(first, units)),
                       Product(narrowing.part(first, units), true)});
    }
    return heads;
  }
};

// The gradient of a key or value matrix, for which each head has inputs of its own.
class HeadGradients {
 public:
  HeadGradients(Launch launch, Matrix<float> d_weight, int64_t heads) {
    for (int64_t head = 0; head < heads; ++head) {
      const auto [first, units] = Head::share_of(d_weight.rows, heads, head);
      heads_.emplace_back(launch, d_weight.part(first, units));
    }
  }

  // From what was on the narrow side of the matrix, all heads' units, and on the head's wide side.
  template <class Wide>
  void add(const Head& head, Matrix<const float> narrow, Wide wide) {
    heads_[head.number].add(narrow.columns(head.first_unit, head.units), wide);
  }

  void write() const {
    for (const Gradient& head : heads_) head.write();
  }

 private:
  std::vector<Gradient> heads_;
};

// One query's neighbours, each a row [state, features, encoded age] padded with zeros. In its
// methods `at` is the row of the attention's weights for one head, and a result may overwrite the
// vector that it comes from.
class Neighborhood {
 public:
  explicit Neighborhood(const Attention& args)
      : args_(args),
        encoder_(args.frequencies),
        padded_(blocks(args.width(), kChains * kLanes) * kChains * kLanes),
        rows_(blocks(args.neighbors(), kAtOnce) * kAtOnce, padded_),
        factors_(args.neighbors()) {
    std::fill_n(rows_[0], rows_.rows * padded_, 0.0f);
  }

  METATGN_APART void gather(int64_t query) {
    const int64_t dim = args_.states.cols, features = args_.features.cols;
    const int32_t* rows = args_.neighbor_rows[query];
    for (count_ = 0; count_ < args_.neighbors() && rows[count_] >= 0; ++count_) {
      float* to = rows_[count_];
      copy_row(args_.states[rows[count_]], dim, to);
      if (features)
        copy_row(args_.features[args_.neighbor_events[query][count_]], features, to + dim);
      encoder_(args_.neighbor_ages[query][count_], to + dim + features);
    }
  }

  // Starts to load what `gather` will read, which is scattered and seldom in this core's cache.
  void expect(int64_t query) const {
    const int32_t* rows = args_.neighbor_rows[query];
    for (int64_t k = 0; k < args_.neighbors() && rows[k] >= 0; ++k) {
      prefetch(args_.states[rows[k]], args_.states.cols);
      prefetch(args_.features[args_.neighbor_events[query][k]], args_.features.cols);
    }
  }

  void attend(int64_t at, const float* query, float* context) {
    float* weights = args_.weights[at];
    dot(query, weights);
    softmax(weights);
    std::fill(weights + count_, weights + args_.neighbors(), 0.0f);
    recall(at, context);
  }

  // The context, from weights that are known.
  void recall(int64_t at, float* context) {
    for (int64_t k = 0; k < count_; ++k) factors_[k] = args_.weights[at][k] * args_.kept(at, k);
    mix(factors_.data(), context);
  }

  void differentiate(int64_t at, const float* d_context, float* d_scores, float* d_query) {
    const float* weights = args_.weights[at];
    dot(d_context, d_scores);
    float mean = 0;
    for (int64_t k = 0; k < count_; ++k) {
      d_scores[k] *= args_.kept(at, k);
      mean += weights[k] * d_scores[k];
    }
    for (int64_t k = 0; k < count_; ++k) d_scores[k] = weights[k] * (d_scores[k] - mean);
    mix(d_scores, d_query);
  }

 private:
  // Independent sums hide the latency of a multiply-add: over columns, and over neighbours.
  static constexpr int kChains = 4, kAtOnce = 5;

  // products[k] = neighbour k . vector
  METATGN_APART void dot(const float* vector, float* products) const {
    const int64_t width = args_.width(), count = count_;
    for (int64_t first = 0; first < count; first += kAtOnce) {
      Vec sums[kAtOnce] = {};
      for (int64_t i = 0; i < width; i += kLanes) {
        const Vec operand = load(vector + i, width - i);
#pragma GCC unroll 5
        for (int k = 0; k < kAtOnce; ++k) sums[k] += load(rows_[first + k] + i) * operand;
      }
#pragma GCC unroll 5
      for (int k = 0; k < kAtOnce; ++k) {
        if (first + k < count) products[first + k] = total(sums[k]);
      }
    }
  }

  // result = the sum of factors[k] * neighbour k
  METATGN_APART void mix(const float* factors, float* result) const {
    const int64_t width = args_.width(), step = rows_.step(), count = count_;
    const Vec* neighbors = rows_.vectors(0);
    for (int64_t i = 0; i < step; i += kChains) {
      Vec sums[kChains] = {};
      for (int64_t k = 0; k < count; ++k) {
#pragma GCC unroll 4
        for (int c = 0; c < kChains; ++c) sums[c] += factors[k] * neighbors[k * step + i + c];
      }
#pragma GCC unroll 4
      for (int c = 0; c < kChains; ++c) {
        if (const int64_t at = (i + c) * kLanes; at < width)
          store(result + at, sums[c], width - at);
      }
    }
  }

  void softmax(float* values) const {
    float top = -std::numeric_limits<float>::infinity(), sum = 0;
    for (int64_t k = 0; k < count_; ++k) top = std::max(top, values[k]);
    for (int64_t k = 0; k < count_; k += kLanes) {
      store(values + k, exponential(load(values + k, count_ - k) - top), count_ - k);
    }
    for (int64_t k = 0; k < count_; ++k) sum += values[k];
    for (int64_t k = 0; k < count_; ++k) values[k] /= sum;
  }

  const Attention args_;
  const TimeEncoder encoder_;
  const int64_t padded_;
  const Rows rows_;
  std::vector<float> factors_;
  int64_t count_ = 0;
};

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

// Which states a thread of the team sums. Rows with readers cluster, so the threads take turns.
struct OwnStates {
  static constexpr uint32_t kTurn = 64;
  const uint32_t rank = team::rank(), threads = team::size();

  bool contains(uint32_t row) const { return row / kTurn % threads == rank; }

  void gather_gradients(const AttentionBackward& args) const {
    for (int64_t first = rank * kTurn; first < args.states.rows; first += threads * kTurn) {
      for (int64_t row = first; row < std::min(first + kTurn, args.states.rows); ++row)
        gather_state_gradient(args, row);
    }
  }
};

// All heads of one query.
inline void attend(const AttentionForward& args, int64_t query, Neighborhood& neighborhood) {
  neighborhood.gather(query);
  for (int64_t at = query; at < args.query.rows; at += args.queries()) {
    neighborhood.attend(at, args.query[at], args.context[at]);
  }
}

inline void differentiate(const AttentionBackward& args, int64_t query,
                          Neighborhood& neighborhood) {
  neighborhood.gather(query);
  for (int64_t at = query; at < args.query.rows; at += args.queries()) {
    neighborhood.differentiate(at, args.d_context[at], args.d_scores[at], args.d_query[at]);
  }
}

}  // namespace METATGN_ISA
}  // namespace metatgn
