#include "cpu/tower.h"

namespace metatgn {
inline namespace METATGN_ISA {
namespace {

template <class Cell>
void forward(const TowerForward& args, Launch launch) {
#pragma omp parallel num_threads(launch.threads) if (args.order.size > kFewUpdates)
  {
    const CellForward<Cell> cell(args);
    const auto other = [&](int32_t u) { return args.rows[args.inputs[u][1]]; };
    for (int64_t wave = 0; wave + 1 < args.waves.size; ++wave) {
      share(args.waves[wave], args.waves[wave + 1], kBlock, launch,
            [&](int64_t first, int64_t count) { cell.run(&args.order[first], count, other); });
    }
  }
}

template <class Cell>
void backward(const TowerBackward& args, Launch launch) {
#pragma omp parallel num_threads(launch.threads) if (args.live() > kFewUpdates)
  {
    const CellBackward<Cell> cell(args);
    for (int64_t wave = args.live_waves.size - 1; wave-- > 0;) {
      share(args.live_waves[wave], args.live_waves[wave + 1], kBlock, launch,
            [&](int64_t first, int64_t count) { cell.run(first, count); });
    }
  }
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
