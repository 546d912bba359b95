// A whole layer of attention. A thread takes a chunk of queries from one end to the other, so that
// each result is still in its cache when the next product wants it.
#include "cpu/attention.h"
#include "cpu/gradients.h"
#include "cpu/tile.h"

namespace metatgn {
inline namespace METATGN_ISA {
namespace {

constexpr int64_t kChunk = 104;

void scale_rows(Matrix<float> rows, float factor) {
  for (int64_t i = 0; i < rows.rows; ++i) {
    float* row = rows[i];
#pragma omp simd
    for (int64_t j = 0; j < rows.cols; ++j) row[j] *= factor;
  }
}

// A state's gradient as a neighbour, then as the own state of any queries.
void sum_state_gradients(const LayerBackward& args, const Rows& d_own) {
  const AttentionBackward& attention = args.attention;
  const OwnStates states;
  states.gather_gradients(attention);
  for (int64_t query = 0; query < attention.queries(); ++query) {
    const int32_t row = args.own_rows[query];
    if (row >= attention.constant_rows && states.contains(row))
      add_row(d_own[query], d_own.cols, attention.d_states[row]);
  }
}

}  // namespace

void layer_forward(const LayerForward& args, Launch launch) {
  const Attention& attention = args.attention;
  const auto& weights = args.weights;
  const int64_t dim = attention.states.cols, queries = attention.queries();
  launch = fitted(launch, queries, kChunk);
  team::run(launch.threads, [&] {
    Neighborhood neighborhood(attention);
    const auto heads = Head::pack(weights.key, weights.value, attention.heads);
    const Product query(weights.query, true), output(weights.output, true);
    const Product merge_attended(weights.merge.columns(0, args.units()), true);
    const Product merge_own(weights.merge.columns(args.units(), dim), true);
    const Rows wide_rows(attention.heads * kChunk, attention.width());
    // First the pushed query, then the context.
    const auto wide = [&](const Head& head) { return from(wide_rows, head.number * kChunk); };

    team::share(0, queries, kChunk, [&](int64_t first, int64_t count) {
      const auto own = [&](int64_t i) { return attention.states[args.own_rows[first + i]]; };
      query.set(count, own, from(args.queries, first), weights.query_bias.data);
      scale_rows(args.queries.part(first, count), args.scale);
      for (const Head& head : heads)
        head.widen.set(count, from(args.queries, first, head.first_unit), wide(head));
      for (int64_t i = 0; i < count; ++i) {
        neighborhood.gather(first + i);
        if (i + 1 < count) neighborhood.expect(first + i + 1);
        for (const Head& head : heads) {
          const int64_t row = head.number * queries + first + i;
          copy_row(wide(head)(i), dim, args.pushed[row]);
          neighborhood.attend(row, wide(head)(i), wide(head)(i));
        }
      }
      for (const Head& head : heads)
        head.narrow.set(count, wide(head), from(args.attended, first, head.first_unit));
      merge_own.set(count, own, from(args.hidden, first), weights.merge_bias.data);
      merge_attended.add(count, from(args.attended, first), from(args.hidden, first));
      rectify(args.hidden.part(first, count), args.hidden.part(first, count));
      output.set(count, from(args.hidden, first), from(args.embeddings, first),
                 weights.output_bias.data);
    });
  });
}

void layer_backward(const LayerBackward& args, Launch launch) {
  const AttentionBackward& attention = args.attention;
  const auto& weights = args.weights;
  const int64_t dim = attention.states.cols, queries = attention.queries(), units = args.units();
  launch = fitted(launch, queries, kChunk);
  const auto& d = args.d_weights;
  Gradient d_query(launch, d.query, d.query_bias), d_output(launch, d.output, d.output_bias);
  Gradient d_merge_attended(launch, d.merge.columns(0, units), d.merge_bias);
  Gradient d_merge_own(launch, d.merge.columns(units, dim));
  HeadGradients d_key(launch, d.key, attention.heads), d_value(launch, d.value, attention.heads);
  const Rows d_own(queries, dim);
  team::run(launch.threads, [&] {
    Neighborhood neighborhood(attention);
    const auto heads = Head::pack(weights.value, weights.key, attention.heads);
    const Product query(weights.query), output(weights.output);
    const Product merge_attended(weights.merge.columns(0, units));
    const Product merge_own(weights.merge.columns(units, dim));
    const Rows hidden_rows(kChunk, dim), unit_rows(kChunk, units);
    const Rows wide_rows(2 * attention.heads * kChunk, attention.width());
    const auto context = [&](const Head& head) {
      return from(wide_rows, 2 * head.number * kChunk);
    };
    // First of the context, then of the pushed query.
    const auto d_wide = [&](const Head& head) {
      return from(wide_rows, (2 * head.number + 1) * kChunk);
    };

    team::share(0, queries, kChunk, [&](int64_t first, int64_t count) {
      const auto own = [&](int64_t i) { return attention.states[args.own_rows[first + i]]; };
      const auto d_hidden = hidden_rows.part(0, count);
      const auto d_units = unit_rows.part(0, count);  // first of the attended, then of the queries
      output.set(count, from(args.d_embeddings, first), from(d_hidden));
      d_output.add(args.d_embeddings.part(first, count), from(args.hidden, first));
      rectify(d_hidden, args.hidden.part(first, count));
      merge_attended.set(count, from(d_hidden), from(d_units));
      merge_own.set(count, from(d_hidden), from(d_own, first));
      d_merge_attended.add(d_hidden, from(args.attended, first));
      d_merge_own.add(d_hidden, own);

      for (const Head& head : heads)
        head.widen.set(count, from(d_units, 0, head.first_unit), d_wide(head));
      for (int64_t i = 0; i < count; ++i) {
        neighborhood.gather(first + i);
        if (i + 1 < count) neighborhood.expect(first + i + 1);
        for (const Head& head : heads) {
          const int64_t row = head.number * queries + first + i;
          float* d_row = d_wide(head)(i);
          copy_row(d_row, dim, args.d_context[row]);
          neighborhood.recall(row, context(head)(i));
          neighborhood.differentiate(row, d_row, attention.d_scores[row], d_row);
        }
      }
      for (const Head& head : heads) {
        d_value.add(head, d_units, context(head));
        d_key.add(head, args.queries.part(first, count), d_wide(head));
        head.narrow.set(count, d_wide(head), from(d_units, 0, head.first_unit));
      }
      scale_rows(d_units, args.scale);
      query.add(count, from(d_units), from(d_own, first));
      d_query.add(d_units, own);
    });
    for (const Gradient* sum : {&d_query, &d_output, &d_merge_attended, &d_merge_own}) sum->write();
    d_key.write(), d_value.write();
    sum_state_gradients(args, d_own);
  });
}

}  // namespace METATGN_ISA
}  // namespace metatgn
