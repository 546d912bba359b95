// The decoders of links: a chunk of pairs goes through all layers while it is in cache.
#include "cpu/gradients.h"
#include "cpu/tile.h"

namespace metatgn {
inline namespace METATGN_ISA {
namespace {

constexpr int64_t kChunk = 48;

float dot(const float* a, const float* b, int64_t size) {
  Vec sum{};
  for (int64_t j = 0; j < size; j += kLanes) sum += load(a + j, size - j) * load(b + j, size - j);
  return total(sum);
}

}  // namespace

void decoder_forward(const DecoderForward& args, Launch launch) {
  const auto& weights = args.weights;
  launch = fitted(launch, args.pairs(), kChunk);
  team::run(launch.threads, [&] {
    const Product source(weights.source, true), candidate(weights.candidate, true);
    const Product history(weights.history, true), history_output(weights.history_output, true);
    const Rows halves(kChunk, args.dim());
    team::share(0, args.pairs(), kChunk, [&](int64_t first, int64_t count) {
      const int64_t earliest = args.prediction(first);
      const auto hidden = from(args.hidden, first);
      source.set(
          args.prediction(first + count - 1) + 1 - earliest,
          [&](int64_t i) { return args.embeddings[(earliest + i) * args.nodes]; }, from(halves, 0),
          weights.source_bias.data);
      for (int64_t i = 0; i < count; ++i)
        copy_row(halves[args.prediction(first + i) - earliest], args.dim(), hidden(i));
      candidate.add(
          count, [&](int64_t i) { return args.embeddings[args.candidate_row(first + i)]; }, hidden);
      if (args.history_hidden.cols) {
        history.set(count, from(args.history, first), from(args.history_hidden, first),
                    weights.history_bias.data);
        rectify(args.history_hidden.part(first, count), args.history_hidden.part(first, count));
        history_output.add(count, from(args.history_hidden, first), hidden);
      }
      rectify(args.hidden.part(first, count), args.hidden.part(first, count));
      for (int64_t i = 0; i < count; ++i) {
        args.logits[first + i] =
            dot(hidden(i), weights.output.data, args.dim()) + weights.output_bias[0];
      }
    });
  });
}

void decoder_backward(const DecoderBackward& args, Launch launch) {
  const auto& weights = args.weights;
  const auto& d = args.d_weights;
  launch = fitted(launch, args.pairs(), kChunk);
  Gradient d_source(launch, d.source, d.source_bias), d_candidate(launch, d.candidate);
  Gradient d_history(launch, d.history, d.history_bias), d_history_output(launch, d.history_output);
  Gradient d_output(launch, d.output, d.output_bias);
  const int64_t each = args.nodes - 1, most = blocks(2 * kChunk, each);
  team::run(launch.threads, [&] {
    const Product source(weights.source), candidate(weights.candidate);
    const Product history_output(weights.history_output), output(weights.output);
    const Rows hidden_rows(most * each, args.dim()),
        history_rows(most * each, args.history_hidden.cols);
    const Rows d_halves(most, args.dim());

    team::share(0, args.predictions(), most, [&](int64_t earliest, int64_t predictions) {
      const int64_t first = earliest * each, count = predictions * each;
      const Matrix<const float> d_logits{&args.d_logits[first], count, 1, 1};
      const auto d_hidden = hidden_rows.part(0, count), d_units = history_rows.part(0, count);
      const auto sources = [&](auto rows) {
        return [=, &args](int64_t i) { return rows[(earliest + i) * args.nodes]; };
      };
      const auto candidates = [&](auto rows) {
        return [=, &args](int64_t i) { return rows[args.candidate_row(first + i)]; };
      };
      output.set(count, from(d_logits), from(d_hidden));
      d_output.add(d_logits, from(args.hidden, first));
      rectify(d_hidden, args.hidden.part(first, count));

      history_output.set(count, from(d_hidden), from(d_units));
      d_history_output.add(d_hidden, from(args.history_hidden, first));
      rectify(d_units, args.history_hidden.part(first, count));
      d_history.add(d_units, from(args.history, first));

      candidate.set(count, from(d_hidden), candidates(args.d_embeddings));
      d_candidate.add(d_hidden, candidates(args.embeddings));
      std::fill_n(d_halves.data, predictions * d_halves.stride, 0.0f);
      for (int64_t i = 0; i < count; ++i) add_row(d_hidden[i], args.dim(), d_halves[i / each]);
      source.set(predictions, from(d_halves), sources(args.d_embeddings));
      d_source.add(d_halves.part(0, predictions), sources(args.embeddings));
    });
    for (const Gradient* sum : {&d_source, &d_candidate, &d_history, &d_history_output, &d_output})
      sum->write();
  });
}

void counts_forward(const CountLayers& args, Launch launch) {
  const int64_t pairs = args.features.rows, each = pairs / args.shares.rows;
  team::run(fitted(launch, pairs, 4 * kChunk).threads, [&] {
    const Product candidate(args.candidate, true), middle(args.middle, true);
    const Product output(args.output, true);
    const Rows first_units(kChunk, args.middle.cols), second_units(kChunk, args.middle.rows);
    team::own_part(0, pairs, kChunk, [&](int64_t first, int64_t count) {
      for (int64_t i = 0; i < count; ++i)
        copy_row(args.shares[(first + i) / each], args.shares.cols, first_units[i]);
      candidate.add(count, from(args.features, first), from(first_units, 0));
      rectify(first_units.part(0, count), first_units.part(0, count));
      middle.set(count, from(first_units, 0), from(second_units, 0), args.middle_bias.data);
      rectify(second_units.part(0, count), second_units.part(0, count));
      output.set(count, from(second_units, 0), from(args.outputs, first), args.output_bias.data);
    });
  });
}

}  // namespace METATGN_ISA
}  // namespace metatgn
