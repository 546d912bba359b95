// The tower with attention inside the recurrence. A thread takes some updates of a wave all the way
// from the other end's state, through the message, to the new state.
#include "cpu/attention.h"
#include "cpu/tower.h"

namespace metatgn {
inline namespace METATGN_ISA {
namespace {

template <class Cell>
void forward(const DyRepForward& args, Launch launch) {
  const auto& tower = args.tower;
  const Rows event_gates = CellForward<Cell>::event_gates(tower);
  team::run(tower.order.size > kFewUpdates ? launch.threads : 1, [&] {
    const CellForward<Cell> cell(tower, event_gates);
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
      query_weight.set(count, other, of(args.queries, 0, 0), args.query_bias.data);
      for (const Head& head : heads)
        head.widen.set(count, of(args.queries, 0, head.first_unit),
                       of(args.pushed, head.number, 0));
      for (int64_t i = 0; i < count; ++i) {
        attend(args.attention, updates[i], neighborhood);
        copy_row(other(i), tower.dim(), args.messages[updates[i]]);
      }
      for (const Head& head : heads) {
        head.narrow.add(count, of(args.attention.context, head.number, 0),
                        of(args.messages, 0, head.first_unit));
      }
      cell.run(updates, count, [&](int32_t u) { return args.messages[u]; });
    };
    for (int64_t wave = 0; wave + 1 < tower.waves.size; ++wave) {
      team::share(tower.waves[wave], tower.waves[wave + 1], kBlock, run);
    }
  });
}

template <class Cell>
void backward(const DyRepBackward& args, Launch launch) {
  const auto& tower = args.tower;
  CellGradients sums(tower, launch);
  Gradient d_query(launch, args.d_query_weight, args.d_query_bias);
  HeadGradients d_key(launch, args.d_key_weight, args.attention.heads);
  HeadGradients d_value(launch, args.d_value_weight, args.attention.heads);
  team::run(tower.live() > kFewUpdates ? launch.threads : 1, [&] {
    CellBackward<Cell> cell(tower, args.attention.d_states);
    const Product query_weight(args.query_weight);
    const auto heads = Head::pack(args.value_weight, args.key_weight, args.attention.heads);
    Neighborhood neighborhood(args.attention);

    const auto wide = [&](auto matrix, const Head& head, int64_t first) {
      return from(matrix, head.number * tower.inputs.rows + first);
    };

    const auto run = [&](int64_t first, int64_t count) {
      const auto d_other = [&](int64_t i) { return tower.d_inputs[2 * (first + i) + 1]; };
      for (int64_t i = 0; i < count; ++i)
        gather_state_gradient(args.attention, tower.loaded() + first + i);
      // The cell leaves the message's gradient where the other end's belongs, and it is part of
      // that.
      cell.run(first, count);
      for (int64_t i = 0; i < count; ++i)
        copy_row(d_other(i), tower.dim(), args.d_messages[first + i]);
      for (const Head& head : heads)
        head.widen.set(count, from(args.d_messages, first, head.first_unit),
                       wide(args.d_context, head, first));
      for (int64_t i = 0; i < count; ++i) differentiate(args.attention, first + i, neighborhood);
      for (const Head& head : heads) {
        head.narrow.set(count, wide(args.attention.d_query, head, first),
                        from(args.d_queries, first, head.first_unit));
      }
      query_weight.add(count, from(args.d_queries, first), d_other);
    };
    for (int64_t wave = tower.live_waves.size - 1; wave-- > 0;) {
      team::share(tower.live_waves[wave], tower.live_waves[wave + 1], kBlock, run);
    }

    cell.add_to(sums, from(args.messages));
    team::share(0, tower.live(), tower.live(), [&](int64_t first, int64_t count) {
      d_query.add(args.d_queries.part(first, count),
                  [&](int64_t i) { return tower.rows[tower.inputs[first + i][1]]; });
      for (const Head& head : heads) {
        d_key.add(head, args.queries.part(first, count), wide(args.attention.d_query, head, first));
        d_value.add(head, args.d_messages.part(first, count), wide(args.context, head, first));
      }
    });
    sums.write(), d_query.write(), d_key.write(), d_value.write();
  });
}

}  // namespace

void dyrep_forward(const DyRepForward& args, Launch launch) {
  if (args.tower.order.size == 0) return;
  (args.tower.cell == CellKind::kGru ? forward<Gru> : forward<Rnn>)(args, launch);
}

void dyrep_backward(const DyRepBackward& args, Launch launch) {
  (args.tower.cell == CellKind::kGru ? backward<Gru> : backward<Rnn>)(args, launch);
}

}  // namespace METATGN_ISA
}  // namespace metatgn
