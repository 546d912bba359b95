// A whole layer of attention. A thread takes a chunk of queries from one end to the other, so that
// each result is still in its cache when the next product wants it.
#include "cpu/attention.h"
#include "cpu/gradients.h"
#include "cpu/tile.h"

namespace metatgn {
inline namespace METATGN_ISA {
namespace {

constexpr int64_t kChunk = 48;

void scale_rows(Matrix<float> rows, float factor) {
  for (int64_t i = 0; i < rows.rows; ++i) {
    float* row = rows[i];
#pragma omp simd
    for (int64_t j = 0; j < rows.cols; ++j) row[j] *= factor;
  }
}

// The gradients of what lies between a layer's input and its output.
struct Inner {
  explicit Inner(const Layer& args)
      : pushed(args.context.rows, args.context.cols),
        queries(args.queries.rows, args.units()),
        summaries(args.queries.rows, args.units()),
        hidden(args.hidden.rows, args.hidden.cols),
        own(args.hidden.rows, args.hidden.cols) {}

  const Rows pushed, queries, summaries, hidden, own;
};

// A state's gradient as a neighbour, then as the own state of any queries.
void sum_state_gradients(const LayerBackward& args, const Inner& inner, Launch launch) {
  const AttentionBackward& attention = args.attention;
  gather_state_gradients(attention);
  const int64_t rows = attention.states.rows;
  share(attention.constant_rows, rows, rows, launch, [&](int64_t first, int64_t count) {
    for (int64_t query = 0; query < attention.queries(); ++query) {
      const int32_t row = args.own_rows[query];
      if (row >= first && row < first + count)
        add_row(inner.own[query], inner.own.cols, attention.d_states[row]);
    }
  });
}

std::vector<WeightGradient> gradients(const LayerBackward& args, const Inner& inner, const std::vector<Head>& heads) {
  const auto& d = args.d_weights;
  const Matrix<const float> states = args.attention.states;
  const Matrix<const int32_t> own{args.own_rows.data, args.own_rows.size, 1, 1};
  std::vector<WeightGradient> all;
  for (const Head& head : heads) {
    all.push_back(head.gradient(d.key, args.queries, inner.pushed, args.attention));
    all.push_back(head.gradient(d.value, inner.summaries, args.context, args.attention));
  }
  all.insert(all.end(), {{d.query, inner.queries, states, own},
                         {d.merge.columns(0, args.units()), inner.hidden, args.summaries},
                         {d.merge.columns(args.units(), states.cols), inner.hidden, states, own},
                         {d.output, args.d_embeddings, args.hidden},
                         WeightGradient::of_bias(d.query_bias, inner.queries),
                         WeightGradient::of_bias(d.merge_bias, inner.hidden),
                         WeightGradient::of_bias(d.output_bias, args.d_embeddings)});
  return all;
}

}  // namespace

void layer_forward(const LayerForward& args, Launch launch) {
  const Attention& attention = args.attention;
  const auto& weights = args.weights;
  const int64_t dim = attention.states.cols, queries = attention.queries();
  launch = fitted(launch, queries, kChunk);
#pragma omp parallel num_threads(launch.threads)
  {
    Neighborhood neighborhood(attention);
    const auto heads = Head::pack(weights.key, weights.value, attention.heads);
    const Product query(weights.query, true), output(weights.output, true);
    const Product merge_summary(weights.merge.columns(0, args.units()), true);
    const Product merge_own(weights.merge.columns(args.units(), dim), true);

    int64_t at = -1;  // With no backward pass to come, all chunks use the rows of the first.
    share(0, queries, kChunk, launch, [&](int64_t first, int64_t count) {
      if (args.keep || at < 0) at = first;
      const auto own = [&](int64_t i) { return attention.states[args.own_rows[first + i]]; };
      const auto wide = [&](const Head& head) {  // first the pushed query, then the context
        return from(args.context, head.number * queries + at);
      };
      query.set(count, own, from(args.queries, at), weights.query_bias.data);
      scale_rows(args.queries.part(at, count), args.scale);
      for (const Head& head : heads)
        head.widen.set(count, from(args.queries, at, head.first_unit), wide(head));
      for (int64_t i = 0; i < count; ++i) {
        neighborhood.gather(first + i);
        for (const Head& head : heads) {
          const int64_t row = head.number * queries + first + i;
          if (args.keep) std::copy_n(wide(head)(i), dim, args.pushed[row]);
          neighborhood.attend(row, wide(head)(i), wide(head)(i));
        }
      }
      for (const Head& head : heads)
        head.narrow.set(count, wide(head), from(args.summaries, at, head.first_unit));
      merge_own.set(count, own, from(args.hidden, at), weights.merge_bias.data);
      merge_summary.add(count, from(args.summaries, at), from(args.hidden, at));
      rectify(args.hidden.part(at, count), args.hidden.part(at, count));
      output.set(count, from(args.hidden, at), from(args.embeddings, first),
                 weights.output_bias.data);
    });
  }
}

void layer_backward(const LayerBackward& args, Launch launch) {
  const AttentionBackward& attention = args.attention;
  const auto& weights = args.weights;
  const int64_t dim = attention.states.cols, queries = attention.queries();
  launch = fitted(launch, queries, kChunk);
  const Inner inner(args);
#pragma omp parallel num_threads(launch.threads)
  {
    Neighborhood neighborhood(attention);
    const auto heads = Head::pack(weights.value, weights.key, attention.heads);
    const Product query(weights.query), output(weights.output);
    const Product merge_summary(weights.merge.columns(0, args.units()));
    const Product merge_own(weights.merge.columns(args.units(), dim));

    share(0, queries, kChunk, launch, [&](int64_t first, int64_t count) {
      const auto wide = [&](const Head& head) {  // first of the context, then of the pushed query
        return from(inner.pushed, head.number * queries + first);
      };
      output.set(count, from(args.d_embeddings, first), from(inner.hidden, first));
      rectify(inner.hidden.part(first, count), args.hidden.part(first, count));
      merge_summary.set(count, from(inner.hidden, first), from(inner.summaries, first));
      merge_own.set(count, from(inner.hidden, first), from(inner.own, first));
      for (const Head& head : heads)
        head.widen.set(count, from(inner.summaries, first, head.first_unit), wide(head));
      for (int64_t i = 0; i < count; ++i) {
        neighborhood.gather(first + i);
        for (const Head& head : heads) {
          const int64_t row = head.number * queries + first + i;
          std::copy_n(wide(head)(i), dim, args.d_context[row]);
          neighborhood.differentiate(row, wide(head)(i), attention.d_scores[row], wide(head)(i));
        }
      }
      for (const Head& head : heads)
        head.narrow.set(count, wide(head), from(inner.queries, first, head.first_unit));
      scale_rows(inner.queries.part(first, count), args.scale);
      query.add(count, from(inner.queries, first), from(inner.own, first));
    });
    sum_state_gradients(args, inner, launch);
    sum_gradients(gradients(args, inner, heads));
  }
}

}  // namespace METATGN_ISA
}  // namespace metatgn
