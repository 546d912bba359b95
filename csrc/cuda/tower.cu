// Runs all waves of a plan in one cooperative launch: gather two rows, multiply by the recurrent
// weights, apply the cell, write a row, and wait for the grid.
//
// Blocks read what others wrote before the grid's barrier, which releases and acquires for the
// whole GPU. That covers ordinary loads alone, so no pointer here may be __restrict__ or go to
// __ldg.
#include <cooperative_groups.h>

#include <algorithm>

#include "cuda/kernels.h"
#include "cuda/launch.h"
#include "cuda/tile.h"

namespace metatgn::cuda {
namespace {

__device__ void wait_for_grid() { cooperative_groups::this_grid().sync(); }

// A padded plan ends in many empty waves. They are left out, and cost no barrier.
__device__ int64_t count_waves(Span<const int32_t> offsets) {
  int64_t low = 0, high = offsets.size - 1;
  for (const int32_t last = offsets[high]; low < high;) {
    const int64_t middle = (low + high) / 2;
    if (offsets[middle] == last) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

__device__ int32_t input_row(const Tower& args, int64_t u, int side) {
  return checked(args.inputs[u][side], args.rows.rows);
}

// The weight of this lane's side, for a product with it or with its transpose.
__device__ Weights side_weights(const Tower& args, bool transposed) {
  const float* data = side() ? args.other_weight.data : args.own_weight.data;
  const int64_t stride = side() ? args.other_weight.stride : args.own_weight.stride;
  const int dim = args.dim(), gates = args.own_weight.rows;
  return transposed ? Weights{data, 0, 1, stride, dim, gates}
                    : Weights{data, dim * stride, stride, 1, dim, dim};
}

// What the gate sums take besides the products. Each row of terms is fetched by a different part.
__device__ const float* addend(const TowerForward& args, int64_t u) {
  if (part() == 0) return side() ? args.gap_gates[u] : args.own_bias.data;
  if (part() != 1 || !side() || !args.event_gates.rows) return nullptr;
  return args.event_gates[checked(args.event[u], args.event_gates.rows)];
}

template <class Cell, bool kResident>
__global__ void __launch_bounds__(kTileThreads, 1) forward_waves(const TowerForward args) {
  constexpr int kGates = Cell::kGates;
  const Panels<kGates, kResident> panels(side_weights(args, false));
  const int64_t dim = args.dim(), updates = args.order.size;

  const auto update = [&](int64_t place, int unit, bool stores) {
    const int64_t u = checked(args.order[place], updates);
    const float *row = args.rows[input_row(args, u, side())], *extra = addend(args, u);
    const float state = row[unit];
    float sums[kGates], input[kGates], saved[Cell::kSaved];
    for (int gate = 0; gate < kGates; ++gate) sums[gate] = extra ? extra[gate * dim + unit] : 0;
    panels.multiply(unit, row, sums);
    for (int gate = 0; gate < kGates; ++gate) input[gate] = exchange(sums[gate], kSideLanes);
    if (side() || !stores) return;

    args.rows[args.loaded() + u][unit] = Cell::forward(input, sums, state, saved);
    if (u >= args.live()) return;
    for (int i = 0; i < Cell::kSaved; ++i) args.saved[u][i * dim + unit] = saved[i];
  };

  for (int64_t wave = 0, waves = count_waves(args.waves); wave < waves; ++wave) {
    if (wave > 0) wait_for_grid();
    panels.each_task(piece(args.waves, wave, updates), update);
  }
}

// Gather the gradient of an update's unit from its readers, and take it back through the cell.
template <class Cell>
__device__ void differentiate(const TowerBackward& args, int64_t u, int64_t unit) {
  const int64_t dim = args.dim();
  float saved[Cell::kSaved], d_input[Cell::kGates], d_hidden[Cell::kGates];
  for (int i = 0; i < Cell::kSaved; ++i) saved[i] = args.saved[u][i * dim + unit];
  float grad = args.d_rows[args.loaded() + u][unit];
  const float state = args.rows[input_row(args, u, 0)][unit];
  const auto sent = [&](int32_t position) { return args.d_inputs[position][unit]; };
  grad += sum_over_readers(args.readers, u, args.d_inputs.rows, sent);
  args.d_inputs[2 * u][unit] = Cell::backward(grad, state, saved, d_input, d_hidden);
  for (int gate = 0; gate < Cell::kGates; ++gate) {
    args.d_input[u][gate * dim + unit] = d_input[gate];
    args.d_hidden[u][gate * dim + unit] = d_hidden[gate];
  }
}

template <class Cell, bool kResident>
__global__ void __launch_bounds__(kTileThreads, 1) backward_waves(const TowerBackward args) {
  const Panels<1, kResident> panels(side_weights(args, true));

  // Take the gates' gradients back through the products. Loaded rows are constants and get none.
  const auto send = [&](int64_t u, int unit, bool stores) {
    const bool wanted = input_row(args, u, side()) >= args.loaded();
    const float* gates = side() ? args.d_input[u] : args.d_hidden[u];
    float& sent = args.d_inputs[2 * u + side()][unit];
    float sum[] = {stores && !side() ? sent : 0};
    panels.multiply(unit, wanted ? gates : nullptr, sum);
    if (stores) sent = sum[0];
  };

  for (int64_t wave = count_waves(args.live_waves); wave-- > 0;) {
    const Range updates = piece(args.live_waves, wave, args.live());
    each_cell(updates.end - updates.first, args.dim(),
              [&](int64_t i, int64_t unit) { differentiate<Cell>(args, updates.first + i, unit); });
    if (wave == 0) break;  // No earlier wave is left to send to.
    wait_for_grid();
    panels.each_task(updates, send);
    wait_for_grid();
  }
}

// Weights are resident if a panel fits in a block, and a block for each panel fits on the GPU.
template <class Args>
void run(void (*resident)(Args), void (*streaming)(Args), const Args& args, int64_t updates,
         int64_t shared, Launch launch) {
  if (updates == 0) return;
  const int64_t panels = blocks(args.dim(), kUnits);
  auto kernel = resident;
  int64_t room =
      shared <= kSharedFloats ? resident_blocks(kernel, kTileThreads, shared, launch) : 0;
  if (room < panels) {
    kernel = streaming, shared = 0;
    room = resident_blocks(kernel, kTileThreads, shared, launch);
  }
  const int64_t teams = std::min(room / panels, blocks(updates, kTileWarps));
  start(kernel, args, {teams ? teams * panels : room, kTileThreads, shared, true}, launch);
}

template <class Cell>
void run(const TowerForward& args, Launch launch) {
  run(forward_waves<Cell, true>, forward_waves<Cell, false>, args, args.order.size,
      panel_floats(Cell::kGates, args.dim()), launch);
}

template <class Cell>
void run(const TowerBackward& args, Launch launch) {
  run(backward_waves<Cell, true>, backward_waves<Cell, false>, args, args.live(),
      panel_floats(1, Cell::kGates * args.dim()), launch);
}

}  // namespace

void tower_forward(const TowerForward& args, Launch launch) {
  args.cell == CellKind::kGru ? run<Gru>(args, launch) : run<Rnn>(args, launch);
}

void tower_backward(const TowerBackward& args, Launch launch) {
  args.cell == CellKind::kGru ? run<Gru>(args, launch) : run<Rnn>(args, launch);
}

}  // namespace metatgn::cuda
