// The cell over some updates of one wave: gather two rows, multiply by the recurrent weights, apply
// the gates. Each thread has its own packed copy of the weights.
#pragma once

#include <vector>

#include "cpu/kernels.h"
#include "cpu/tile.h"

namespace metatgn {
inline namespace METATGN_ISA {

// Below this many updates, waking a second thread costs more than it saves.
constexpr int64_t kFewUpdates = 16;

// How many updates meet each panel while it is in L1.
constexpr int64_t kBlock = 16;

template <class Cell>
class CellForward {
 public:
  explicit CellForward(const TowerForward& args)
      : args_(args),
        panels_(blocks(args.dim(), kUnits)),
        own_(pack(args.own_weight)),
        other_(pack(args.other_weight)) {}

  // `message(u)` is the other end's state, or what takes its place.
  template <class Message>
  void run(const int32_t* updates, int64_t count, Message message) const {
    for (int64_t panel = 0; panel < panels_; ++panel) {
      for (int64_t first = 0; first < count; first += kTileRows) {
        const int32_t* tile = updates + first;
        const int rows = std::min<int64_t>(kTileRows, count - first);
        Sums hidden, input;
        own_.multiply(panel, rows, [&](int r) { return own(tile[r]); }, hidden);
        other_.multiply(panel, rows, [&](int r) { return message(tile[r]); }, input);
        for (int r = 0; r < rows; ++r) finish(panel, tile[r], input[r], hidden[r]);
      }
    }
  }

 private:
  // A panel holds all the gates of kUnits units, so that a tile can finish those units.
  static constexpr int kGates = Cell::kGates, kBlocks = kPanel / kGates, kUnits = kBlocks * kLanes;

  const float* own(int64_t u) const { return args_.rows[args_.inputs[u][0]]; }

  Panels pack(Matrix<const float> weight) const {
    const int64_t dim = args_.dim();
    Panels packed(panels_, dim);
    for (int64_t column = 0; column < panels_ * kPanel * kLanes; ++column) {
      const int64_t panel = column / kLanes / kPanel, c = column / kLanes % kPanel,
                    lane = column % kLanes;
      const int64_t unit = panel * kUnits + c / kGates * kLanes + lane;
      const float* row = unit < dim ? weight[c % kGates * dim + unit] : nullptr;
      auto* to = reinterpret_cast<float*>(packed.at(panel, 0) + c) + lane;
      for (int64_t k = 0; k < dim; ++k) to[k * kPanel * kLanes] = row ? row[k] : 0;
    }
    return packed;
  }

  METATGN_INLINE void finish(int64_t panel, int64_t u, Vec* input, Vec* hidden) const {
    const int64_t dim = args_.dim(), end = std::min(dim, (panel + 1) * kUnits);
    for (int64_t unit = panel * kUnits; unit < end;
         unit += kLanes, input += kGates, hidden += kGates) {
      const int64_t left = dim - unit;
      for (int gate = 0; gate < kGates; ++gate) {
        const int64_t at = gate * dim + unit;
        hidden[gate] += load(&args_.own_bias[at], left);
        input[gate] += load(args_.gap_gates[u] + at, left);
        if (args_.event_gates.rows) {
          input[gate] += load(args_.event_gates[args_.event[u]] + at, left);
        }
      }
      Vec saved[Cell::kSaved];
      const Vec state = Cell::forward(input, hidden, load(own(u) + unit, left), saved);
      store(args_.rows[args_.loaded() + u] + unit, state, left);
      for (int i = 0; i < Cell::kSaved && u < args_.live(); ++i) {
        store(args_.saved[u] + i * dim + unit, saved[i], left);
      }
    }
  }

  const TowerForward args_;
  const int64_t panels_;
  const Panels own_, other_;
};

template <class Cell>
class CellBackward {
 public:
  // `d_attended` [rows, dim] is given where updates attend: the gradient that this sends each row.
  explicit CellBackward(const TowerBackward& args, Matrix<float> d_attended = {})
      : args_(args),
        d_attended_(d_attended),
        weights_{Product(args.own_weight), Product(args.other_weight)} {}

  // At most kBlock updates.
  void run(int64_t first, int64_t count) const {
    for (int64_t u = first; u < first + count; ++u) differentiate(u);
    // Back through the two products. Side 0 is the own state, and loaded rows are constants.
    for (int side = 0; side < 2; ++side) {
      int64_t senders[kBlock], size = 0;
      for (int64_t u = first; u < first + count; ++u) {
        if (args_.inputs[u][side] >= args_.loaded() || (side && d_attended_.data))
          senders[size++] = u;
      }
      const auto gates = [&](int64_t i) {
        return (side ? args_.d_input : args_.d_hidden)[senders[i]];
      };
      const auto input = [&](int64_t i) { return args_.d_inputs[2 * senders[i] + side]; };
      weights_[side].apply(size, gates, input, side ? Result::kSet : Result::kAdd);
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

  const TowerBackward args_;
  const Matrix<float> d_attended_;
  const Product weights_[2];
};

}  // namespace METATGN_ISA
}  // namespace metatgn
