// The decoder of links: a chunk of pairs goes through both layers while it is in cache.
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

// The gradients of what lies between the embeddings and the logits.
struct Inner {
  explicit Inner(const Decoder& args)
      : hidden(args.pairs(), args.dim()),
        summary(args.pairs(), args.summary.cols),
        sources(args.predictions(), args.dim()) {}

  const Rows hidden, summary, sources;
};

void sum_weight_gradients(const DecoderBackward& args, const Inner& inner,
                          const std::vector<int32_t>& candidate_rows) {
  const auto& d = args.d_weights;
  const auto& embeddings = args.embeddings;
  const Matrix<const float> d_logits{args.d_logits.data, args.pairs(), 1, 1};
  const Matrix<const float> sources{embeddings.data, args.predictions(), args.dim(),
                                    embeddings.stride * args.nodes};
  sum_gradients({{d.candidate, inner.hidden, embeddings, {candidate_rows.data(), 0, 1, 1}},
                 {d.source, inner.sources, sources},
                 {d.summary, inner.hidden, args.summary},
                 {d.history, inner.summary, args.history},
                 {d.output, d_logits, args.hidden},
                 WeightGradient::of_bias(d.source_bias, inner.sources),
                 WeightGradient::of_bias(d.history_bias, inner.summary),
                 WeightGradient::of_bias(d.output_bias, d_logits)});
}

}  // namespace

void decoder_forward(const DecoderForward& args, Launch launch) {
  const auto& weights = args.weights;
  launch = fitted(launch, args.pairs(), kChunk);
#pragma omp parallel num_threads(launch.threads)
  {
    const Product source(weights.source, true), candidate(weights.candidate, true);
    const Product history(weights.history, true), summary(weights.summary, true);
    const Rows halves(kChunk, args.dim());
    share(0, args.pairs(), kChunk, launch, [&](int64_t first, int64_t count) {
      const int64_t earliest = args.prediction(first);
      const auto hidden = from(args.hidden, first);
      source.set(
          args.prediction(first + count - 1) + 1 - earliest,
          [&](int64_t i) { return args.embeddings[(earliest + i) * args.nodes]; }, from(halves, 0),
          weights.source_bias.data);
      for (int64_t i = 0; i < count; ++i)
        std::copy_n(halves[args.prediction(first + i) - earliest], args.dim(), hidden(i));
      candidate.add(
          count, [&](int64_t i) { return args.embeddings[args.candidate_row(first + i)]; }, hidden);
      if (args.summary.cols) {
        history.set(count, from(args.history, first), from(args.summary, first),
                    weights.history_bias.data);
        rectify(args.summary.part(first, count), args.summary.part(first, count));
        summary.add(count, from(args.summary, first), hidden);
      }
      rectify(args.hidden.part(first, count), args.hidden.part(first, count));
      for (int64_t i = 0; i < count; ++i) {
        args.logits[first + i] =
            dot(hidden(i), weights.output.data, args.dim()) + weights.output_bias[0];
      }
    });
  }
}

void decoder_backward(const DecoderBackward& args, Launch launch) {
  const auto& weights = args.weights;
  const Inner inner(args);
  std::vector<int32_t> candidate_rows(args.pairs());
  launch = fitted(launch, args.pairs(), kChunk);
#pragma omp parallel num_threads(launch.threads)
  {
    const Product source(weights.source), candidate(weights.candidate);
    const Product summary(weights.summary), output(weights.output);
    share(0, args.predictions(), kChunk, launch, [&](int64_t earliest, int64_t predictions) {
      const int64_t each = args.nodes - 1, first = earliest * each, count = predictions * each;
      const auto d_hidden = from(inner.hidden, first);
      output.set(count, [&](int64_t i) { return &args.d_logits[first + i]; }, d_hidden);
      rectify(inner.hidden.part(first, count), args.hidden.part(first, count));
      summary.set(count, d_hidden, from(inner.summary, first));
      rectify(inner.summary.part(first, count), args.summary.part(first, count));
      for (int64_t pair = first; pair < first + count; ++pair) {
        candidate_rows[pair] = static_cast<int32_t>(args.candidate_row(pair));
        float* sum = inner.sources[args.prediction(pair)];
        if (pair % each == 0) std::fill_n(sum, args.dim(), 0.0f);
        add_row(inner.hidden[pair], args.dim(), sum);
      }
      candidate.set(count, d_hidden,
                    [&](int64_t i) { return args.d_embeddings[candidate_rows[first + i]]; });
      source.set(predictions, from(inner.sources, earliest),
                 [&](int64_t i) { return args.d_embeddings[(earliest + i) * args.nodes]; });
    });
    sum_weight_gradients(args, inner, candidate_rows);
  }
}

}  // namespace METATGN_ISA
}  // namespace metatgn
