// The tower with attention inside the recurrence. Before each wave of the cell, one thread takes a
// tile of its updates all the way from the other end's state to the message.
#include "cpu/attention.h"
#include "cpu/tower.h"

namespace metatgn {
inline namespace METATGN_ISA {
namespace {

// One head's rows of the key and value matrices, packed for the two directions of a pass.
struct Head {
  int64_t first_unit;
  Product widen;   // from the head's units to the width of a neighbour
  Product narrow;  // and back
};

// As torch.tensor_split divides units among heads.
std::vector<Head> pack_heads(Matrix<const float> widening, Matrix<const float> narrowing,
                             int64_t count) {
  std::vector<Head> heads;
  for (int64_t head = 0, first = 0; head < count; ++head) {
    const int64_t units = widening.rows / count + (head < widening.rows % count);
    const auto part = [&](Matrix<const float> weight) {
      return Matrix<const float>{weight[first], units, weight.cols, weight.stride};
    };
    heads.push_back({first, Product(part(widening)), Product(part(narrowing), true)});
    first += units;
  }
  return heads;
}

// Calls visit(first, count) on tiles of [first, end), small enough for every thread to have one.
template <class Visit>
void for_tiles(int64_t first, int64_t end, Launch launch, Visit visit) {
  const int64_t rows = std::clamp<int64_t>(blocks(end - first, launch.threads), 1, kTileRows);
#pragma omp for schedule(static, 1)
  for (int64_t at = first; at < end; at += rows)
    visit(at, static_cast<int>(std::min(rows, end - at)));
}

template <class Cell>
void forward(const SummaryForward& args, Launch launch) {
  const auto& tower = args.tower;
  const ForwardWaves<Cell> waves(tower, args.messages);
  const Product query_weight(args.query_weight, true);
  const auto heads = pack_heads(args.key_weight, args.value_weight, args.attention.heads);

  const auto summarize = [&](const int32_t* updates, int count, Neighborhood& neighborhood) {
    const auto other = [&](int r) { return tower.rows[tower.inputs[updates[r]][1]]; };
    const auto of = [&](Matrix<float> matrix, int64_t first_row, int64_t unit) {
      return [=](int r) { return matrix[first_row + updates[r]] + unit; };
    };
    for (int r = 0; r < count; ++r) {
      std::copy_n(args.query_bias.data, tower.dim(), args.queries[updates[r]]);
      std::copy_n(other(r), tower.dim(), args.messages[updates[r]]);
    }
    query_weight.apply(count, other, of(args.queries, 0, 0), Result::kAdd);
    for (size_t h = 0; h < heads.size(); ++h) {
      heads[h].widen.apply(count, of(args.queries, 0, heads[h].first_unit),
                           of(args.pushed, h * tower.inputs.rows, 0));
    }
    for (int r = 0; r < count; ++r) attend(args.attention, updates[r], neighborhood);
    for (size_t h = 0; h < heads.size(); ++h) {
      heads[h].narrow.apply(count, of(args.attention.context, h * tower.inputs.rows, 0),
                            of(args.messages, 0, heads[h].first_unit), Result::kAdd);
    }
  };

#pragma omp parallel num_threads(launch.threads) if (tower.order.size > kFewUpdates)
  {
    Neighborhood neighborhood(args.attention);
    waves.pack();
    for (int64_t wave = 0; wave + 1 < tower.waves.size; ++wave) {
      for_tiles(tower.waves[wave], tower.waves[wave + 1], launch,
                [&](int64_t at, int count) { summarize(&tower.order[at], count, neighborhood); });
      waves.run(wave);
    }
  }
}

template <class Cell>
void backward(const SummaryBackward& args, Launch launch) {
  const auto& tower = args.tower;
  const BackwardWaves<Cell> waves(tower, args.attention.d_states);
  const Product query_weight(args.query_weight);
  const auto heads = pack_heads(args.value_weight, args.key_weight, args.attention.heads);

  // The cell has left the message's gradient where the other end's belongs, and it is part of that.
  const auto unsummarize = [&](int64_t first, int count, Neighborhood& neighborhood) {
    const auto d_other = [&](int r) { return tower.d_inputs[2 * (first + r) + 1]; };
    const auto of = [&](Matrix<float> matrix, int64_t first_row, int64_t unit) {
      return [=](int r) { return matrix[first_row + first + r] + unit; };
    };
    for (int r = 0; r < count; ++r)
      std::copy_n(d_other(r), tower.dim(), args.d_messages[first + r]);
    for (size_t h = 0; h < heads.size(); ++h) {
      heads[h].widen.apply(count, of(args.d_messages, 0, heads[h].first_unit),
                           of(args.d_context, h * tower.inputs.rows, 0));
    }
    for (int r = 0; r < count; ++r) differentiate(args.attention, first + r, neighborhood);
    for (size_t h = 0; h < heads.size(); ++h) {
      heads[h].narrow.apply(count, of(args.attention.d_query, h * tower.inputs.rows, 0),
                            of(args.d_queries, 0, heads[h].first_unit));
    }
    query_weight.apply(count, of(args.d_queries, 0, 0), d_other, Result::kAdd);
  };

#pragma omp parallel num_threads(launch.threads) if (tower.live() > kFewUpdates)
  {
    Neighborhood neighborhood(args.attention);
    for (int64_t wave = tower.live_waves.size - 1; wave-- > 0;) {
      const int64_t first = tower.live_waves[wave], end = tower.live_waves[wave + 1];
#pragma omp for schedule(static)
      for (int64_t u = first; u < end; ++u)
        gather_state_gradient(args.attention, tower.loaded() + u);
      waves.run(wave);
      for_tiles(first, end, launch,
                [&](int64_t at, int count) { unsummarize(at, count, neighborhood); });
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
