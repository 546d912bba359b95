// One wave of a plan: gather two rows, multiply by the recurrent weights, apply the cell. All
// threads of a parallel region call each public method, and share a wave as (panel of weights) x
// (tile of rows), so that even a wave of one update is split.
#pragma once

#include <vector>

#include "cpu/kernels.h"
#include "cpu/tile.h"

namespace metatgn {
inline namespace METATGN_ISA {

// Below this many updates, waking a second thread costs more than it saves.
constexpr int64_t kFewUpdates = 8;

template <class Cell>
class ForwardWaves {
 public:
  // `messages` [updates, dim], if given, take the place of the other ends' states.
  explicit ForwardWaves(const TowerForward& args, Matrix<float> messages = {})
      : args_(args),
        messages_(messages),
        panels_(blocks(args.dim(), kUnits)),
        own_(panels_, args.dim()),
        other_(panels_, args.dim()) {}

  void pack() const {
#pragma omp for schedule(static)
    for (int64_t panel = 0; panel < panels_; ++panel) {
      pack(args_.own_weight, own_, panel);
      pack(args_.other_weight, other_, panel);
    }
  }

  void run(int64_t wave) const {
    const int64_t first = args_.waves[wave], size = args_.waves[wave + 1] - first;
    const int64_t tiles = blocks(size, kTileRows);
#pragma omp for schedule(static)
    for (int64_t task = 0; task < panels_ * tiles; ++task) {
      const int64_t offset = task % tiles * kTileRows;
      update(task / tiles, &args_.order[first + offset],
             std::min<int64_t>(kTileRows, size - offset));
    }
  }

 private:
  // A panel holds all the gates of kUnits units, so that a tile can finish those units.
  static constexpr int kGates = Cell::kGates, kBlocks = kPanel / kGates, kUnits = kBlocks * kLanes;

  void pack(Matrix<const float> weight, const Panels& packed, int64_t panel) const {
    const int64_t dim = args_.dim();
    for (int c = 0; c < kPanel; ++c) {
      for (int lane = 0; lane < kLanes; ++lane) {
        const int64_t unit = panel * kUnits + c / kGates * kLanes + lane;
        const float* row = unit < dim ? weight[c % kGates * dim + unit] : nullptr;
        auto* to = reinterpret_cast<float*>(packed.at(panel, 0) + c) + lane;
        for (int64_t k = 0; k < dim; ++k) to[k * kPanel * kLanes] = row ? row[k] : 0;
      }
    }
  }

  void update(int64_t panel, const int32_t* updates, int count) const {
    const int64_t dim = args_.dim();
    const float *own[kTileRows], *other[kTileRows];
    for (int r = 0; r < count; ++r) {
      own[r] = args_.rows[args_.inputs[updates[r]][0]];
      other[r] = messages_.data ? messages_[updates[r]] : args_.rows[args_.inputs[updates[r]][1]];
    }
    Vec hidden[kTileRows][kPanel], input[kTileRows][kPanel];
    own_.multiply(panel, own, count, hidden);
    other_.multiply(panel, other, count, input);

    for (int block = 0; block < kBlocks; ++block) {
      const int64_t unit = panel * kUnits + block * kLanes, left = dim - unit;
      if (left <= 0) break;
      for (int r = 0; r < count; ++r) {
        const int64_t u = updates[r];
        Vec *in = input[r] + block * kGates, *hid = hidden[r] + block * kGates;
        for (int gate = 0; gate < kGates; ++gate) {
          const int64_t at = gate * dim + unit;
          hid[gate] += load(&args_.own_bias[at], left);
          in[gate] += load(args_.gap_gates[u] + at, left);
          if (args_.event_gates.rows)
            in[gate] += load(args_.event_gates[args_.event[u]] + at, left);
        }
        Vec saved[Cell::kSaved];
        const Vec state = Cell::forward(in, hid, load(own[r] + unit, left), saved);
        store(args_.rows[args_.loaded() + u] + unit, state, left);
        if (u >= args_.live()) continue;
        for (int i = 0; i < Cell::kSaved; ++i)
          store(args_.saved[u] + i * dim + unit, saved[i], left);
      }
    }
  }

  const TowerForward args_;
  const Matrix<float> messages_;
  const int64_t panels_;
  const Panels own_, other_;
};

template <class Cell>
class BackwardWaves {
 public:
  // `d_attended` [rows, dim] is given where updates attend: the gradient that this sends each row.
  explicit BackwardWaves(const TowerBackward& args, Matrix<float> d_attended = {})
      : args_(args),
        d_attended_(d_attended),
        weights_{Product(args.own_weight), Product(args.other_weight)} {
    // Loaded rows are constants, so only what was made in this step is sent any gradient.
    for (int side = 0; side < 2; ++side) {
      sender_waves_[side].push_back(0);
      for (int64_t wave = 0; wave + 1 < args.live_waves.size; ++wave) {
        for (int32_t u = args.live_waves[wave]; u < args.live_waves[wave + 1]; ++u) {
          if (args.inputs[u][side] >= args.loaded() || (side && d_attended.data))
            senders_[side].push_back(u);
        }
        sender_waves_[side].push_back(static_cast<int32_t>(senders_[side].size()));
      }
    }
  }

  void run(int64_t wave) const {
#pragma omp for schedule(static)
    for (int64_t u = args_.live_waves[wave]; u < args_.live_waves[wave + 1]; ++u) differentiate(u);

    const auto senders = [&](int side) {
      return sender_waves_[side][wave + 1] - sender_waves_[side][wave];
    };
    const int64_t tiles[] = {blocks(senders(0), kTileRows), blocks(senders(1), kTileRows)};
    const int64_t panels = weights_[0].panels();
#pragma omp for schedule(static)
    for (int64_t task = 0; task < panels * (tiles[0] + tiles[1]); ++task) {
      const int side = task >= panels * tiles[0];
      const int64_t own_task = task - side * panels * tiles[0];
      const int64_t offset = own_task % tiles[side] * kTileRows;
      send(side, own_task / tiles[side], &senders_[side][sender_waves_[side][wave] + offset],
           std::min<int64_t>(kTileRows, senders(side) - offset));
    }
  }

 private:
  // Gather the gradient of an update's row from its readers, and take it back through the cell.
  void differentiate(int64_t u) const {
    const int64_t dim = args_.dim();
    const auto& [offsets, positions] = args_.readers;
    for (int64_t unit = 0; unit < dim; unit += kLanes) {
      const int64_t left = dim - unit;
      Vec grad = load(args_.d_rows[args_.loaded() + u] + unit, left);
      if (d_attended_.data) grad += load(d_attended_[args_.loaded() + u] + unit, left);
      for (int32_t i = offsets[u]; i < offsets[u + 1]; ++i) {
        grad += load(args_.d_inputs[positions[i]] + unit, left);
      }
      Vec saved[Cell::kSaved], d_input[Cell::kGates], d_hidden[Cell::kGates];
      for (int i = 0; i < Cell::kSaved; ++i) saved[i] = load(args_.saved[u] + i * dim + unit, left);
      const Vec state = load(args_.rows[args_.inputs[u][0]] + unit, left);
      store(args_.d_inputs[2 * u] + unit, Cell::backward(grad, state, saved, d_input, d_hidden),
            left);
      for (int gate = 0; gate < Cell::kGates; ++gate) {
        store(args_.d_input[u] + gate * dim + unit, d_input[gate], left);
        store(args_.d_hidden[u] + gate * dim + unit, d_hidden[gate], left);
      }
    }
  }

  // Take the gates' gradients back through one recurrent product. Side 0 is the own state.
  void send(int side, int64_t panel, const int32_t* updates, int count) const {
    const auto gates = [&](int r) { return (side ? args_.d_input : args_.d_hidden)[updates[r]]; };
    const auto input = [&](int r) { return args_.d_inputs[2 * updates[r] + side]; };
    weights_[side].apply(panel, count, gates, input, side ? Result::kSet : Result::kAdd);
  }

  const TowerBackward args_;
  const Matrix<float> d_attended_;
  const Product weights_[2];
  std::vector<int32_t> senders_[2], sender_waves_[2];
};

}  // namespace METATGN_ISA
}  // namespace metatgn
