// For each kernel, its arguments with all their shapes and indices checked.
#pragma once

#include <limits>

#include "binding/arguments.h"

namespace metatgn {

constexpr int64_t kAny = Arguments::kAny;
constexpr int64_t kNoLimit = std::numeric_limits<int32_t>::max();

inline Encoding read_encoding(const Arguments& in) {
  Encoding args{};
  args.gaps = in.span<const double>("gaps");
  args.frequencies = in.span<const double>("frequencies");
  args.encoded = in.matrix<float>("encoded", args.gaps.size, args.frequencies.size);
  return args;
}

inline Move read_move(const Arguments& in) {
  Move args{};
  args.from = in.matrix<const float>("source");
  args.from_rows = in.indices("source_rows", kAny, 0, args.from.rows);
  const bool scatters = in.has("target_rows");
  args.to = in.matrix<float>("target", scatters ? kAny : args.from_rows.size, args.from.cols);
  if (scatters) args.to_rows = in.indices("target_rows", args.from_rows.size, 0, args.to.rows);
  return args;
}

inline ReaderLists read_readers(const Arguments& in, const std::string& of, int64_t rows,
                                int64_t positions) {
  ReaderLists readers{};
  readers.positions = in.indices((of + "_reader_positions").c_str(), kAny, 0, positions);
  readers.offsets = in.offsets((of + "_reader_offsets").c_str(), rows == kAny ? kAny : rows + 1,
                               readers.positions.size);
  return readers;
}

inline ReaderSums read_reader_sums(const Arguments& in) {
  const auto from = in.matrix<const float>("source");
  return {from, read_readers(in, "row", kAny, from.rows),
          in.matrix<float>("sums", kAny, from.cols)};
}

inline Tower read_tower(const Arguments& in) {
  Tower args{};
  args.rows = in.matrix<float>("rows");
  const int64_t dim = args.dim();
  in.check(dim > 0, "rows", "has no columns");
  args.own_weight = in.matrix<const float>("own_weight", kAny, dim);
  const bool gru = args.own_weight.rows == 3 * dim;
  in.check(gru || args.own_weight.rows == dim, "own_weight", "is neither a GRU's nor an RNN's");
  args.cell = gru ? CellKind::kGru : CellKind::kRnn;
  const auto input_weight = in.matrix<const float>("input_weight", args.own_weight.rows);
  in.check(input_weight.cols >= dim, "input_weight", "has the wrong shape");
  args.other_weight = input_weight.columns(0, dim);
  args.inputs = in.indices("inputs", kAny, 2, 0, args.rows.rows);
  args.saved = in.matrix<float>("saved", kAny, gru ? 4 * dim : dim);
  in.check(args.loaded() >= 0 && args.live() <= args.inputs.rows, "inputs", "has the wrong shape");
  if (!in.on_gpu()) {
    args.details = {in.matrix<const float>("update_features"),
                    in.matrix<const float>("encoded", args.inputs.rows)};
  }
  const auto& features = args.details.features;
  args.event = in.indices("event", args.inputs.rows, 0, features.cols ? features.rows : kNoLimit);
  return args;
}

inline TowerForward read_tower_forward(const Arguments& in) {
  TowerForward args{read_tower(in)};
  const int64_t updates = args.inputs.rows, gates = args.own_weight.rows;
  args.own_bias = in.span<const float>("own_bias", gates);
  if (in.on_gpu()) {
    args.gap_gates = in.matrix<const float>("gap_gates", updates, gates);
    args.event_gates = in.matrix<const float>("event_gates", kAny, gates);
  } else {
    const auto& [features, encoded] = args.details;
    const auto weight =
        in.matrix<const float>("input_weight", gates, args.dim() + features.cols + encoded.cols);
    args.feature_weight = weight.columns(args.dim(), features.cols);
    args.gap_weight = weight.columns(args.dim() + features.cols, encoded.cols);
    args.input_bias = in.span<const float>("input_bias", gates);
  }
  args.order = in.indices("order", updates, 0, updates);
  args.waves = in.offsets("waves", kAny, updates);
  return args;
}

inline TowerBackward read_tower_backward(const Arguments& in) {
  TowerBackward args{read_tower(in)};
  const int64_t live = args.live(), gates = args.own_weight.rows;
  args.d_rows = in.matrix<const float>("d_rows", args.rows.rows, args.dim());
  args.live_waves = in.offsets("live_waves", kAny, live);
  args.readers = read_readers(in, "update", live, 2 * live);
  args.d_inputs = in.matrix<float>("d_inputs", 2 * live, args.dim());
  if (in.on_gpu()) {
    args.d_input = in.matrix<float>("d_input", live, gates);
    args.d_hidden = in.matrix<float>("d_hidden", live, gates);
  } else {
    const int64_t width = args.dim() + args.details.features.cols + args.details.encoded.cols;
    args.d_input_weight = in.matrix<float>("d_input_weight", gates, width);
    args.d_own_weight = in.matrix<float>("d_own_weight", gates, args.dim());
    args.d_input_bias = in.span<float>("d_input_bias", gates);
    args.d_own_bias = in.span<float>("d_own_bias", gates);
  }
  return args;
}

// With `narrow`, the query has only the columns that meet a state.
inline Attention read_attention(const Arguments& in, bool narrow = false) {
  Attention args{};
  args.states = in.matrix<const float>("states");
  args.features = in.matrix<const float>("features");
  args.frequencies = in.span<const double>("frequencies");
  args.neighbor_rows = in.indices("neighbor_rows", kAny, kAny, -1, args.states.rows);
  const int64_t queries = args.queries(), neighbors = args.neighbors();
  // A query with no neighbours names event 0 and never reads it.
  args.neighbor_events =
      in.indices("neighbor_events", queries, neighbors, 0,
                 args.features.cols ? std::max<int64_t>(args.features.rows, 1) : kNoLimit);
  if (args.features.cols && args.features.rows == 0) in.indices("neighbor_rows", kAny, kAny, -1, 0);
  args.neighbor_ages = in.matrix<const double>("neighbor_ages", queries, neighbors);
  args.heads = in.scalar<uint16_t>("heads");
  args.query = in.matrix<const float>("query", args.heads * queries,
                                      narrow ? args.states.cols : args.width());
  args.weights = in.matrix<float>("weights", args.query.rows, neighbors);
  args.dropout = in.matrix<const float>("dropout", kAny, neighbors);
  in.check(args.dropout.rows == 0 || args.dropout.rows == args.query.rows, "dropout",
           "has the wrong shape");
  return args;
}

inline AttentionForward read_attention_forward(const Arguments& in) {
  AttentionForward args{read_attention(in)};
  args.context = in.matrix<float>("context", args.query.rows, args.width());
  return args;
}

// All but `d_query`.
inline AttentionBackward read_attention_gradients(const Arguments& in, const Attention& attention) {
  AttentionBackward args{attention};
  args.d_context = in.matrix<const float>("d_context", args.query.rows, args.query.cols);
  args.readers = read_readers(in, "neighbor", kAny, args.queries() * args.neighbors());
  args.constant_rows = in.scalar<uint32_t>("constant_rows");
  args.d_states = in.matrix<float>("d_states", args.states.rows, args.states.cols);
  args.d_scores = in.matrix<float>("d_scores", args.query.rows, args.neighbors());
  return args;
}

inline AttentionBackward read_attention_backward(const Arguments& in) {
  AttentionBackward args = read_attention_gradients(in, read_attention(in));
  args.d_query = in.matrix<float>("d_query", args.query.rows, args.width());
  return args;
}

// A kernel's weights by the names of their layers, or with the prefix "d_" their gradients.
template <class T>
struct Weights {
  const Arguments& in;
  std::string prefix = "";

  Matrix<T> weight(const char* name, int64_t rows, int64_t cols) const {
    return in.matrix<T>((prefix + name + "_weight").c_str(), rows, cols);
  }
  Span<T> bias(const char* name, int64_t size) const {
    return in.span<T>((prefix + name + "_bias").c_str(), size);
  }

  LayerWeights<T> of_layer(const Attention& attention, int64_t units) const {
    const int64_t dim = attention.states.cols, width = attention.width();
    return {weight("query", units, dim),
            weight("key", units, width),
            weight("value", units, width),
            weight("merge", dim, units + dim),
            weight("output", dim, dim),
            bias("query", units),
            bias("merge", dim),
            bias("output", dim)};
  }

  DecoderWeights<T> of_decoder(const Decoder& args) const {
    const int64_t dim = args.dim(), units = args.history_hidden.cols;
    return {weight("source", dim, dim),
            weight("candidate", dim, dim),
            weight("history", units, args.history.cols),
            weight("history_output", dim, units),
            weight("output", 1, dim),
            bias("source", dim),
            bias("history", units),
            bias("output", 1)};
  }
};

inline Layer read_layer(const Arguments& in, const Attention& attention) {
  const int64_t count = attention.queries();
  Layer args{};
  args.queries = in.matrix<float>("queries", count);
  args.weights = Weights<const float>{in}.of_layer(attention, args.units());
  args.scale = in.scalar<float>("scale");
  args.own_rows = in.indices("own_rows", count, 0, attention.states.rows);
  args.attended = in.matrix<float>("attended", count, args.units());
  args.hidden = in.matrix<float>("hidden", count, attention.states.cols);
  return args;
}

inline LayerForward read_layer_forward(const Arguments& in) {
  const auto attention = read_attention(in, true);
  return {read_layer(in, attention), attention, in.matrix<float>("query"),
          in.matrix<float>("embeddings", attention.queries(), attention.states.cols)};
}

inline LayerBackward read_layer_backward(const Arguments& in) {
  const auto attention = read_attention_gradients(in, read_attention(in, true));
  LayerBackward args{read_layer(in, attention), attention};
  const int64_t count = attention.queries(), dim = attention.states.cols;
  args.d_embeddings = in.matrix<const float>("d_embeddings", count, dim);
  args.d_weights = Weights<float>{in, "d_"}.of_layer(attention, args.units());
  args.d_context = in.matrix<float>("d_context");
  return args;
}

inline Decoder read_decoder(const Arguments& in) {
  Decoder args{};
  args.nodes = in.scalar<int32_t>("nodes");
  args.embeddings = in.matrix<const float>("embeddings");
  in.check(args.nodes >= 2 && args.embeddings.rows % args.nodes == 0, "embeddings",
           "has the wrong shape");
  args.history = in.matrix<const float>("history", args.pairs());
  args.history_hidden = in.matrix<float>("history_hidden", args.pairs());
  args.hidden = in.matrix<float>("hidden", args.pairs(), args.dim());
  args.weights = Weights<const float>{in}.of_decoder(args);
  return args;
}

inline DecoderForward read_decoder_forward(const Arguments& in) {
  const Decoder args = read_decoder(in);
  return {args, in.span<float>("logits", args.pairs())};
}

inline DecoderBackward read_decoder_backward(const Arguments& in) {
  const Decoder args = read_decoder(in);
  return {args, in.span<const float>("d_logits", args.pairs()),
          in.matrix<float>("d_embeddings", args.embeddings.rows, args.dim()),
          Weights<float>{in, "d_"}.of_decoder(args)};
}

inline CountLayers read_count_layers(const Arguments& in) {
  const Weights<const float> weights{in};
  CountLayers args{};
  args.features = in.matrix<const float>("features");
  args.shares = in.matrix<const float>("shares");
  in.check(args.shares.rows > 0 && args.features.rows % args.shares.rows == 0, "features",
           "has the wrong shape");
  args.candidate = weights.weight("candidate", args.shares.cols, args.features.cols);
  args.middle = weights.weight("middle", kAny, args.shares.cols);
  args.output = weights.weight("output", kAny, args.middle.rows);
  args.middle_bias = weights.bias("middle", args.middle.rows);
  args.output_bias = weights.bias("output", args.output.rows);
  args.outputs = in.matrix<float>("outputs", args.features.rows, args.output.rows);
  return args;
}

inline DyRep read_dyrep(const Arguments& in, const Tower& tower, const Attention& attention) {
  in.check(attention.queries() == tower.inputs.rows, "neighbor_rows", "has the wrong shape");
  in.matrix<const float>("states", tower.rows.rows, tower.dim());
  return {in.matrix<const float>("query_weight", tower.dim(), tower.dim()),
          in.matrix<const float>("key_weight", tower.dim(), attention.width()),
          in.matrix<const float>("value_weight", tower.dim(), attention.width())};
}

inline DyRepForward read_dyrep_forward(const Arguments& in) {
  const auto tower = read_tower_forward(in);
  const auto attention = read_attention_forward(in);
  return {read_dyrep(in, tower, attention),
          tower,
          attention,
          in.span<const float>("query_bias", tower.dim()),
          in.matrix<float>("queries", tower.inputs.rows, tower.dim()),
          in.matrix<float>("query"),
          in.matrix<float>("messages", tower.inputs.rows, tower.dim())};
}

inline DyRepBackward read_dyrep_backward(const Arguments& in) {
  const auto tower = read_tower_backward(in);
  const auto attention = read_attention_backward(in);
  const int64_t updates = tower.inputs.rows, dim = tower.dim(), width = attention.width();
  return {read_dyrep(in, tower, attention),
          tower,
          attention,
          in.matrix<float>("d_context"),
          in.matrix<const float>("queries", updates, dim),
          in.matrix<const float>("messages", updates, dim),
          in.matrix<const float>("context", attention.query.rows, width),
          in.matrix<float>("d_queries", tower.live(), dim),
          in.matrix<float>("d_messages", tower.live(), dim),
          in.matrix<float>("d_query_weight", dim, dim),
          in.matrix<float>("d_key_weight", dim, width),
          in.matrix<float>("d_value_weight", dim, width),
          in.span<float>("d_query_bias", dim)};
}

}  // namespace metatgn
