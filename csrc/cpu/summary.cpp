// The tower with attention inside the recurrence. A thread takes some updates of a wave all the way
// from the other end's state, through the message, to the new state.
#include "cpu/attention.h"
#include "cpu/tower.h"

namespace metatgn {
inline namespace METATGN_ISA {
namespace {

template <class Cell>
void forward(const SummaryForward& args, Launch launch) {
  const auto& tower = args.tower;
#pragma omp parallel num_threads(launch.threads) if (tower.order.size > kFewUpdates)
  {
    const CellForward<Cell> cell(tower);
    const Product query_weight(args.query_weight, true);
    const auto heads = Head::pack(args.key_weight, args.value_weight, args.attention.heads);
    Neighborhood neighborhood(args.attention);

    const auto run = [&](int64_t first, int64_t count) {
      const int32_t* updates = &tower.order[first];
      const auto other = [&](int64_t i) { return tower.rows[tower.inputs[updates[i]][1]]; };
      const auto of = [&](Matrix<float> matrix, int64_t head, int64_t unit) {
        return [=, first_row = head * tower.inputs.rows](int64_t i) {
          return matrix[first_row + updates[i]] + unit;
        };
      };
      for (int64_t i = 0; i < count; ++i) {
        std::copy_n(args.query_bias.data, tower.dim(), args.queries[updates[i]]);
        std::copy_n(other(i), tower.dim(), args.messages[updates[i]]);
      }
      query_weight.apply(count, other, of(args.queries, 0, 0), Result::kAdd);
      for (size_t h = 0; h < heads.size(); ++h) {
        heads[h].widen.apply(count, of(args.queries, 0, heads[h].first_unit),
                             of(args.pushed, h, 0));
      }
      for (int64_t i = 0; i < count; ++i) attend(args.attention, updates[i], neighborhood);
      for (size_t h = 0; h < heads.size(); ++h) {
        heads[h].narrow.apply(count, of(args.attention.context, h, 0),
                              of(args.messages, 0, heads[h].first_unit), Result::kAdd);
      }
      cell.run(updates, count, [&](int32_t u) { return args.messages[u]; });
    };
    for (int64_t wave = 0; wave + 1 < tower.waves.size; ++wave) {
      share(tower.waves[wave], tower.waves[wave + 1], kBlock, launch, run);
    }
  }
}

template <class Cell>
void backward(const SummaryBackward& args, Launch launch) {
  const auto& tower = args.tower;
#pragma omp parallel num_threads(launch.threads) if (tower.live() > kFewUpdates)
  {
    const CellBackward<Cell> cell(tower, args.attention.d_states);
    const Product query_weight(args.query_weight);
    const auto heads = Head::pack(args.value_weight, args.key_weight, args.attention.heads);
    Neighborhood neighborhood(args.attention);

    const auto run = [&](int64_t first, int64_t count) {
      const auto d_other = [&](int64_t i) { return tower.d_inputs[2 * (first + i) + 1]; };
      const auto of = [&](Matrix<float> matrix, int64_t head, int64_t unit) {
        return [=, first_row = head * tower.inputs.rows + first](int64_t i) {
          return matrix[first_row + i] + unit;
        };
      };
      for (int64_t i = 0; i < count; ++i)
        gather_state_gradient(args.attention, tower.loaded() + first + i);
      // The cell leaves the message's gradient where the other end's belongs, and it is part of
      // that.
      cell.run(first, count);
      for (int64_t i = 0; i < count; ++i)
        std::copy_n(d_other(i), tower.dim(), args.d_messages[first + i]);
      for (size_t h = 0; h < heads.size(); ++h) {
        heads[h].widen.apply(count, of(args.d_messages, 0, heads[h].first_unit),
                             of(args.d_context, h, 0));
      }
      for (int64_t i = 0; i < count; ++i) differentiate(args.attention, first + i, neighborhood);
      for (size_t h = 0; h < heads.size(); ++h) {
        heads[h].narrow.apply(count, of(args.attention.d_query, h, 0),
                              of(args.d_queries, 0, heads[h].first_unit));
      }
      query_weight.apply(count, of(args.d_queries, 0, 0), d_other, Result::kAdd);
    };
    for (int64_t wave = tower.live_waves.size - 1; wave-- > 0;) {
      share(tower.live_waves[wave], tower.live_waves[wave + 1], kBlock, launch, run);
    }
  }
}

}  // namespace

void summary_forward(const SummaryForward& args, Launch launch) {
  if (args.tower.order.size == 0) return;
  (args.tower.cell == CellKind::kGru ? forward<Gru> : forward<Rnn>)(args, launch);
}

void summary_backward(const SummaryBackward& args, Launch launch) {
  (args.tower.cell == CellKind::kGru ? backward<Gru> : backward<Rnn>)(args, launch);
}

}  // namespace METATGN_ISA
}  // namespace metatgn
