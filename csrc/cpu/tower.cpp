#include "cpu/tower.h"

namespace metatgn {
inline namespace METATGN_ISA {
namespace {

template <class Cell>
void forward(const TowerForward& args, Launch launch) {
  const ForwardWaves<Cell> waves(args);
#pragma omp parallel num_threads(launch.threads) if (args.order.size > kFewUpdates)
  {
    waves.pack();
    for (int64_t wave = 0; wave + 1 < args.waves.size; ++wave) waves.run(wave);
  }
}

template <class Cell>
void backward(const TowerBackward& args, Launch launch) {
  const BackwardWaves<Cell> waves(args);
#pragma omp parallel num_threads(launch.threads) if (args.live() > kFewUpdates)
  for (int64_t wave = args.live_waves.size - 1; wave-- > 0;) waves.run(wave);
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
