// What each kernel takes. The binding has checked every shape by the time one runs, and on the CPU
// every index; the CUDA kernels check indices themselves. Plans are described in plan/plan.h.
#pragma once

#include <concepts>
#include <cstdint>

namespace metatgn {

template <class T>
struct Span {
  T* data;
  int64_t size;

  constexpr T& operator[](int64_t i) const { return data[i]; }
};

// Rows are contiguous, and start `stride` elements apart.
template <class T>
struct Matrix {
  T* data;
  int64_t rows, cols, stride;

  constexpr T* operator[](int64_t row) const { return data + row * stride; }
  template <std::same_as<const T> Constant>
  constexpr operator Matrix<Constant>() const {
    return {data, rows, cols, stride};
  }

  constexpr Matrix part(int64_t first, int64_t count) const {
    return {data + first * stride, count, cols, stride};
  }
  constexpr Matrix columns(int64_t first, int64_t count) const {
    return {data + first, rows, count, stride};
  }
};

struct ReaderLists {
  Span<const int32_t> offsets, positions;
};

struct Encoding {
  Span<const double> gaps;         // [n]
  Span<const double> frequencies;  // [times], in turns per unit of time
  Matrix<float> encoded;           // out [n, times]
};

// to[to_rows[i]] = from[from_rows[i]], or to[i] if there are no `to_rows`.
struct Move {
  Matrix<const float> from;
  Span<const int32_t> from_rows, to_rows;
  Matrix<float> to;
};

// to[row] = the sum of from[position] over the row's readers. Rows past the lists have none.
struct ReaderSums {
  Matrix<const float> from;
  ReaderLists readers;
  Matrix<float> to;
};

enum class CellKind { kGru, kRnn };

// The parts of the updates' messages that depend on no state. The CPU kernels take the products
// with these themselves. On a GPU they are left to its library, before and after the kernels.
struct Details {
  Matrix<const float> features;  // [events, features]
  Matrix<const float> encoded;   // [updates, times]
};

// What both passes of the tower share.
struct Tower {
  CellKind cell;
  Matrix<const float> own_weight;    // [gates * dim, dim]: on the node's own state
  Matrix<const float> other_weight;  // [gates * dim, dim]: on the other end's state
  Matrix<const int32_t> inputs;      // [updates, 2]
  Span<const int32_t> event;         // [updates]
  Matrix<float> rows;                // [loaded + updates, dim]; forward writes the updates' rows
  Matrix<float> saved;               // [live, saved * dim]; forward writes it
  Details details;                   // on the CPU

  constexpr int64_t dim() const { return rows.cols; }
  constexpr int64_t loaded() const { return rows.rows - inputs.rows; }
  constexpr int64_t live() const { return saved.rows; }
};

struct TowerForward : Tower {
  Span<const float> own_bias;  // [gates * dim]
  Span<const int32_t> order, waves;
  // On the CPU.
  Matrix<const float> feature_weight, gap_weight;
  Span<const float> input_bias;
  // On a GPU.
  Matrix<const float> gap_gates;    // [updates, gates * dim]: the encoded gap's share, and the bias
  Matrix<const float> event_gates;  // [events, gates * dim]: the features' share; no rows if none
};

struct TowerBackward : Tower {
  Matrix<const float> d_rows;  // [loaded + updates, dim]
  Span<const int32_t> live_waves;
  ReaderLists readers;
  Matrix<float> d_inputs;  // scratch [2 * live, dim]: gradient sent to each input row
  // Out, on the CPU. The input weight is on a whole message.
  Matrix<float> d_input_weight, d_own_weight;
  Span<float> d_input_bias, d_own_bias;
  // Out, on a GPU: the gradients of the gate sums, [live, gates * dim].
  Matrix<float> d_input, d_hidden;
};

// Attention over raw neighbours [state, event features, encoded age], of total width `width`. The
// caller folds the key matrix into the query and applies the value matrix to the context.
struct Attention {
  Matrix<const float> query;              // [heads * queries, width]
  Matrix<const float> states;             // [rows, dim]
  Matrix<const float> features;           // [events, features]
  Span<const double> frequencies;         // [times]
  Matrix<const int32_t> neighbor_rows;    // [queries, neighbors]: a query's list ends at a -1
  Matrix<const int32_t> neighbor_events;  // [queries, neighbors]
  Matrix<const double> neighbor_ages;     // [queries, neighbors]
  Matrix<const float> dropout;            // [heads * queries, neighbors] factors; no rows if none
  Matrix<float> weights;                  // [heads * queries, neighbors]; forward writes them
  int64_t heads;

  constexpr int64_t queries() const { return neighbor_rows.rows; }
  constexpr int64_t neighbors() const { return neighbor_rows.cols; }
  constexpr int64_t width() const { return states.cols + features.cols + frequencies.size; }
  constexpr float kept(int64_t at, int64_t k) const { return dropout.rows ? dropout[at][k] : 1; }
};

struct AttentionForward : Attention {
  Matrix<float> context;  // out [heads * queries, width]
};

struct AttentionBackward : Attention {
  Matrix<const float> d_context;  // [heads * queries, width]
  ReaderLists readers;
  int64_t constant_rows;   // how many states, from the first, need no gradient
  Matrix<float> d_query;   // out [heads * queries, width]
  Matrix<float> d_states;  // out [rows, dim]
  Matrix<float> d_scores;  // scratch [heads * queries, neighbors]
};

// A layer of attention, with all its matrices:
//   queries    = scale * (query x the own state)
//   attended   = value x the attention's context, head by head
//   embeddings = output x relu(merge x [attended, the own state])
template <class T>
struct LayerWeights {
  Matrix<T> query;       // [units, dim]
  Matrix<T> key, value;  // [units, width]
  Matrix<T> merge;       // [dim, units + dim]
  Matrix<T> output;      // [dim, dim]
  Span<T> query_bias, merge_bias, output_bias;
};

// Of the pushed query and of the context's gradient, a layer's attention holds only the first dim
// columns, which are all that the states' gradient needs.
struct Layer {
  LayerWeights<const float> weights;
  float scale;
  Span<const int32_t> own_rows;  // [queries]
  // Forward writes these.
  Matrix<float> queries, attended;  // [queries, units]
  Matrix<float> hidden;             // [queries, dim]

  constexpr int64_t units() const { return queries.cols; }
};

struct LayerForward : Layer {
  Attention attention;
  Matrix<float> pushed;      // out: the attention's query
  Matrix<float> embeddings;  // out [queries, dim]
};

struct LayerBackward : Layer {
  AttentionBackward attention;  // without a d_query
  Matrix<const float> d_embeddings;
  LayerWeights<float> d_weights;  // out
  Matrix<float> d_context;        // scratch: the attention's d_context
};

// The logit of a link from each prediction's first node to each of its others:
//   history_hidden = relu(history x the pair's history features)
//   logit = output x relu(source x one embedding + candidate x the other
//                         + history_output x history_hidden)
template <class T>
struct DecoderWeights {
  Matrix<T> source, candidate;  // [dim, dim]
  Matrix<T> history;            // [units, history features]; both are 0 without those features
  Matrix<T> history_output;     // [dim, units]
  Matrix<T> output;             // [1, dim]
  Span<T> source_bias, history_bias, output_bias;
};

struct Decoder {
  DecoderWeights<const float> weights;
  int64_t nodes;                         // of each prediction
  Matrix<const float> embeddings;        // [predictions * nodes, dim]
  Matrix<const float> history;           // [pairs, history features]
  Matrix<float> history_hidden, hidden;  // [pairs, units] and [pairs, dim]; forward writes them

  constexpr int64_t dim() const { return embeddings.cols; }
  constexpr int64_t predictions() const { return embeddings.rows / nodes; }
  constexpr int64_t pairs() const { return predictions() * (nodes - 1); }
  constexpr int64_t prediction(int64_t pair) const { return pair / (nodes - 1); }
  constexpr int64_t candidate_row(int64_t pair) const { return pair + prediction(pair) + 1; }
};

struct DecoderForward : Decoder {
  Span<float> logits;  // out [pairs]
};

struct DecoderBackward : Decoder {
  Span<const float> d_logits;
  Matrix<float> d_embeddings;       // out
  DecoderWeights<float> d_weights;  // out
};

// The count layers of a blend, for scoring. Each source has the same number of pairs:
//   outputs = output x relu(middle x relu(candidate x the pair's features + its source's share))
struct CountLayers {
  Matrix<const float> features;   // [pairs, features]
  Matrix<const float> shares;     // [sources, first width]
  Matrix<const float> candidate;  // [first width, features]
  Matrix<const float> middle;     // [second width, first width]
  Matrix<const float> output;     // [outputs, second width]
  Span<const float> middle_bias, output_bias;
  Matrix<float> outputs;  // out [pairs, outputs]
};

// A tower whose message is the other end's state plus its attention over its neighbours, as in
// DyRep. There is one query for each update, and a head has its share of the dim units.
struct DyRep {
  Matrix<const float> query_weight;  // [dim, dim]
  Matrix<const float> key_weight;    // [dim, width]
  Matrix<const float> value_weight;  // [dim, width]
};

struct DyRepForward : DyRep {
  TowerForward tower;
  AttentionForward attention;  // whose states are the tower's rows
  Span<const float> query_bias;
  Matrix<float> queries;   // out [updates, dim]
  Matrix<float> pushed;    // out: the attention's query
  Matrix<float> messages;  // out [updates, dim]
};

struct DyRepBackward : DyRep {
  TowerBackward tower;
  AttentionBackward attention;                                 // whose d_states are scratch
  Matrix<float> d_context;                                     // scratch: the attention's d_context
  Matrix<const float> queries, messages, context;              // from the forward pass
  Matrix<float> d_queries, d_messages;                         // scratch [live, dim]
  Matrix<float> d_query_weight, d_key_weight, d_value_weight;  // out
  Span<float> d_query_bias;                                    // out
};

struct Launch {
  int threads;       // on the CPU
  int device;        // on a GPU: its number,
  uintptr_t stream;  // and a cudaStream_t
};

struct Backend {
  const char* name;
  void (*encode)(const Encoding&, Launch);
  void (*tower_forward)(const TowerForward&, Launch);
  void (*tower_backward)(const TowerBackward&, Launch);
  void (*attention_forward)(const AttentionForward&, Launch);
  void (*attention_backward)(const AttentionBackward&, Launch);
  void (*sum_readers)(const ReaderSums&, Launch);
  // On the CPU only.
  void (*move_rows)(const Move&, Launch) = nullptr;
  void (*layer_forward)(const LayerForward&, Launch) = nullptr;
  void (*layer_backward)(const LayerBackward&, Launch) = nullptr;
  void (*decoder_forward)(const DecoderForward&, Launch) = nullptr;
  void (*decoder_backward)(const DecoderBackward&, Launch) = nullptr;
  void (*counts_forward)(const CountLayers&, Launch) = nullptr;
  void (*dyrep_forward)(const DyRepForward&, Launch) = nullptr;
  void (*dyrep_backward)(const DyRepBackward&, Launch) = nullptr;
};

}  // namespace metatgn
