#include "cpu/tower.h"

namespace metatgn {
inline namespace METATGN_ISA {
namespace {

template <class Cell>
void forward(const TowerForward& args, Launch launch) {
  const Rows event_gates = CellForward<Cell>::event_gates(args);
  team::run(args.order.size > kFewUpdates ? launch.threads : 1, [&] {
    const CellForward<Cell> cell(args, event_gates);
    const auto other = [&](int32_t u) { return args.rows[args.inputs[u][1]]; };
    for (int64_t wave = 0; wave + 1 < args.waves.size; ++wave) {
      const int64_t first = args.waves[wave], size = args.waves[wave + 1] - first;
      const int32_t* updates = &args.order[first];
      // A small wave would give no thread a whole tile, so the threads share its units instead.
      if (size <= kBlock) {
        team::share(0, cell.panels(args), 1,
                    [&](int64_t panel, int64_t) { cell.run(panel, updates, size, other); });
      } else {
        team::share(0, size, kBlock,
                    [&](int64_t at, int64_t count) { cell.run(updates + at, count, other); });
      }
    }
  });
}

template <class Cell>
void backward(const TowerBackward& args, Launch launch) {
  CellGradients sums(args, launch);
  team::run(args.live() > kFewUpdates ? launch.threads : 1, [&] {
    CellBackward<Cell> cell(args);
    for (int64_t wave = args.live_waves.size - 1; wave-- > 0;) {
      team::share(args.live_waves[wave], args.live_waves[wave + 1], kBlock,
                  [&](int64_t first, int64_t count) { cell.run(first, count); });
    }
    cell.add_to(sums, [&](int32_t u) { return args.rows[args.inputs[u][1]]; });
    team::barrier();
    sums.write();
  });
}

}  // namespace

void tower_forward(const TowerForward& args, Launch launch) {
  if (args.order.size == 0) return;
  (args.cell == CellKind::kGru ? forward<Gru> : forward<Rnn>)(args, launch);
}

void tower_backward(const TowerBackward& args, Launch launch) {
  (args.cell == CellKind::kGru ? backward<Gru> : backward<Rnn>)(args, launch);
}

}  // namespace METATGN_ISA
}  // namespace metatgn
