// Attention together with its key and value matrices. A thread takes a chunk of queries from one
// end to the other, so what is as wide as a neighbour never leaves its cache.
#include "cpu/attention.h"
#include "cpu/tile.h"

namespace metatgn {
inline namespace METATGN_ISA {
namespace {

constexpr int64_t kChunk = 32;

// [heads, kChunk] rows of a neighbour's width, with zeros in their padding.
Rows wide_rows(const Attention& args) {
  Rows rows(args.heads * kChunk, args.width());
  std::fill_n(rows[0], args.heads * kChunk * rows.step() * kLanes, 0.0f);
  return rows;
}

// sum[unit] += the sum over a chunk's queries of narrow[query][unit] * wide[query], for one head.
void add_outer_products(const Head& head, const float* narrow, int64_t narrow_step, const Vec* wide,
                        int64_t count, const Rows& sum) {
  for (int64_t col = 0; col < sum.step(); col += kPanel) {
    for (int64_t unit = head.first_unit, end = unit + head.units; unit < end; unit += kTileRows) {
      const int rows = std::min<int64_t>(kTileRows, end - unit);
      Tile tile{{}, narrow_step, wide + col, sum.step(), count};
      for (int r = 0; r < rows; ++r) tile.left[r] = narrow + unit + r;
      Sums sums;
      tile.multiply(rows, sum.step() - col, sums);
      put(
          sums, rows, col * kLanes, sum.step() * kLanes, [&](int r) { return sum[unit + r]; },
          Result::kAdd);
    }
  }
}

// The rows of a chunk, as `Product` wants them.
template <class Matrix>
auto from(const Matrix& matrix, int64_t first_row, int64_t unit = 0) {
  return [&matrix, first_row, unit](int64_t i) { return matrix[first_row + i] + unit; };
}

// No more threads than there are chunks for.
Launch fitted(Launch launch, const Attention& args) {
  launch.threads = std::clamp<int64_t>(blocks(args.queries(), kChunk), 1, launch.threads);
  return launch;
}

}  // namespace

void projection_forward(const ProjectionForward& args, Launch launch) {
  const Attention& attention = args.attention;
  launch = fitted(launch, attention);
#pragma omp parallel num_threads(launch.threads)
  {
    Neighborhood neighborhood(attention);
    const auto heads = Head::pack(args.key_weight, args.value_weight, attention.heads);
    const Rows wide = wide_rows(attention);  // first the pushed query, then the context
    share(0, attention.queries(), kChunk, launch, [&](int64_t first, int64_t count) {
      for (size_t h = 0; h < heads.size(); ++h) {
        heads[h].widen.apply(count, from(args.queries, first, heads[h].first_unit),
                             from(wide, h * kChunk));
      }
      for (int64_t i = 0; i < count; ++i) {
        neighborhood.gather(first + i);
        for (size_t h = 0; h < heads.size(); ++h) {
          const int64_t at = h * attention.queries() + first + i;
          float* row = wide[h * kChunk + i];
          std::copy_n(row, args.pushed.cols, args.pushed[at]);
          neighborhood.attend(at, row, row);
        }
      }
      for (size_t h = 0; h < heads.size(); ++h) {
        heads[h].narrow.apply(count, from(wide, h * kChunk),
                              from(args.summaries, first, heads[h].first_unit));
      }
    });
  }
}

void projection_backward(const ProjectionBackward& args, Launch launch) {
  const AttentionBackward& attention = args.attention;
  launch = fitted(launch, attention);
  const int64_t units = args.key_weight.rows, each = blocks(attention.queries(), launch.threads);
  // Each thread sums the gradients of the two matrices on its own.
  std::vector<Rows> d_keys, d_values;
  for (int i = 0; i < launch.threads; ++i) {
    d_keys.emplace_back(units, attention.width());
    d_values.emplace_back(units, attention.width());
  }
#pragma omp parallel num_threads(launch.threads)
  {
#pragma omp for schedule(static, 1) nowait
    for (int i = 0; i < launch.threads; ++i) {
      for (const Rows* sum : {&d_keys[i], &d_values[i]})
        std::fill_n((*sum)[0], units * sum->step() * kLanes, 0.0f);
    }
    Neighborhood neighborhood(attention);
    const auto heads = Head::pack(args.value_weight, args.key_weight, attention.heads);
    const Rows d_wide = wide_rows(attention);  // first of the context, then of the pushed query
    const Rows context = wide_rows(attention);
    share(0, attention.queries(), kChunk, launch, [&](int64_t first, int64_t count) {
      for (size_t h = 0; h < heads.size(); ++h) {
        heads[h].widen.apply(count, from(args.d_summaries, first, heads[h].first_unit),
                             from(d_wide, h * kChunk));
      }
      for (int64_t i = 0; i < count; ++i) {
        neighborhood.gather(first + i);
        for (size_t h = 0; h < heads.size(); ++h) {
          const int64_t at = h * attention.queries() + first + i;
          float* row = d_wide[h * kChunk + i];
          std::copy_n(row, args.d_context.cols, args.d_context[at]);
          neighborhood.recall(at, context[h * kChunk + i]);
          neighborhood.differentiate(at, row, attention.d_scores[at], row);
        }
      }
      for (size_t h = 0; h < heads.size(); ++h) {
        heads[h].narrow.apply(count, from(d_wide, h * kChunk),
                              from(args.d_queries, first, heads[h].first_unit));
        add_outer_products(heads[h], args.queries[first], args.queries.stride,
                           d_wide.vectors(h * kChunk), count, d_keys[first / each]);
        add_outer_products(heads[h], args.d_summaries[first], args.d_summaries.stride,
                           context.vectors(h * kChunk), count, d_values[first / each]);
      }
    });

    const auto total = [&](const std::vector<Rows>& sums, int64_t unit, float* to) {
      for (int64_t col = 0; col < attention.width(); col += kLanes) {
        Vec sum{};
        for (const Rows& part : sums) sum += load(part[unit] + col);
        store(to + col, sum, attention.width() - col);
      }
    };
#pragma omp for schedule(static) nowait
    for (int64_t unit = 0; unit < units; ++unit) {
      total(d_keys, unit, args.d_key_weight[unit]);
      total(d_values, unit, args.d_value_weight[unit]);
    }
    gather_state_gradients(attention);
  }
}

}  // namespace METATGN_ISA
}  // namespace metatgn
