// The cell over some updates of one wave: gather the rows, multiply by the weights, apply the
// gates. Each thread has its own packed copy of the weights.
#pragma once

#include <vector>

#include "cpu/gradients.h"
#include "cpu/kernels.h"
#include "cpu/tile.h"

namespace metatgn {
inline namespace METATGN_ISA {

// Below this many updates, waking a second thread costs more than it saves.
constexpr int64_t kFewUpdates = 16;

// How many updates meet each panel while it is in L1.
constexpr int64_t kBlock = 32;

template <class Cell>
class CellForward {
 public:
  static int64_t panels(const Tower& args) { return blocks(args.dim(), kUnits); }

  // Room for the share of the gates that each event's features and the bias make up.
  static Rows event_gates(const TowerForward& args) {
    return Rows(args.details.features.rows, panels(args) * kPanelCols);
  }

  // For all threads of a team, which fill `event_gates` together.
  CellForward(const TowerForward& args, const Rows& event_gates)
      : args_(args),
        own_(pack(args.own_weight)),
        other_(pack(args.other_weight)),
        gap_(pack(args.gap_weight)),
        own_bias_(pack({args.own_bias.data, args.own_bias.size, 1, 1})),
        input_bias_(pack({args.input_bias.data, args.input_bias.size, 1, 1})),
        event_gates_(event_gates) {
    if (!args.details.features.cols) return;
    const Panels weight = pack(args.feature_weight);
    team::share(0, args.details.features.rows, kBlock, [&](int64_t first, int64_t count) {
      for (int64_t panel = 0; panel < panels(args); ++panel) {
        weight.tile(panel).sweep(
            count, cols(panel), from(args.details.features, first),
            [&](int64_t) { return bias(input_bias_, panel); },
            [&](int64_t i) { return event_gates[first + i] + panel * kPanelCols; }, panel == 0);
      }
    });
  }

  // One panel's units of at most kBlock updates. `message(u)` is the other end's state, or what
  // takes its place.
  template <class Message>
  void run(int64_t panel, const int32_t* updates, int64_t count, Message message) const {
    Vec hidden[kBlock][kPanel], input[kBlock][kPanel];
    const auto hidden_of = [&](int64_t i) { return reinterpret_cast<float*>(hidden[i]); };
    const auto input_of = [&](int64_t i) { return reinterpret_cast<float*>(input[i]); };
    const auto known = [&](int64_t i) -> const float* {
      if (!args_.details.features.cols) return bias(input_bias_, panel);
      return event_gates_[args_.event[updates[i]]] + panel * kPanelCols;
    };
    const bool cold = panel == 0;
    for (int64_t i = 0; i < count; ++i) fetch(panel, updates[i], known(i));
    own_.tile(panel).sweep(
        count, cols(panel), [&](int64_t i) { return own(updates[i]); },
        [&](int64_t) { return bias(own_bias_, panel); }, hidden_of, cold);
    gap_.tile(panel).sweep(
        count, cols(panel), [&](int64_t i) { return args_.details.encoded[updates[i]]; }, known,
        input_of, cold);
    other_.tile(panel).sweep(
        count, cols(panel), [&](int64_t i) { return message(updates[i]); }, input_of, input_of,
        cold);
    for (int64_t i = 0; i < count; ++i) finish(panel, updates[i], input_of(i), hidden_of(i));
  }

  template <class Message>
  void run(const int32_t* updates, int64_t count, Message message) const {
    for (int64_t panel = 0; panel < panels(args_); ++panel) run(panel, updates, count, message);
  }

 private:
  // A panel holds all the gates of its units, gate by gate, so that a tile can finish those units.
  static constexpr int kGates = Cell::kGates, kUnits = kPanelCols / kGates;

  int64_t units(int64_t panel) const {
    return std::min<int64_t>(kUnits, args_.dim() - panel * kUnits);
  }
  int64_t cols(int64_t panel) const { return blocks(kGates * units(panel), kLanes) * kLanes; }

  static const float* bias(const Panels& packed, int64_t panel) {
    return reinterpret_cast<const float*>(packed.tile(panel).right);
  }

  const float* own(int64_t u) const { return args_.rows[args_.inputs[u][0]]; }

  Panels pack(Matrix<const float> weight) const {
    const int64_t dim = args_.dim();
    Panels packed(panels(args_), weight.cols);
    for (int64_t panel = 0; panel < panels(args_); ++panel) {
      const int64_t each = units(panel);
      packed.set_columns(panel, kGates * each, [&](int64_t col) {
        return weight[col / each * dim + panel * kUnits + col % each];
      });
    }
    return packed;
  }

  // What a panel reads and writes of an update is scattered, and seldom in this core's cache.
  void fetch(int64_t panel, int64_t u, const float* known) const {
    const int64_t last = std::min(args_.dim(), (panel + 1) * kUnits) - 1;
    __builtin_prefetch(known), __builtin_prefetch(known + kPanelCols - 1);
    __builtin_prefetch(args_.rows[args_.loaded() + u] + last, 1);
    for (int i = 0; i < Cell::kSaved && u < args_.live(); ++i)
      __builtin_prefetch(args_.saved[u] + i * args_.dim() + last, 1);
  }

  METATGN_INLINE void finish(int64_t panel, int64_t u, const float* inputs,
                             const float* hiddens) const {
    const int64_t dim = args_.dim(), each = units(panel);
    for (int64_t at = 0; at < each; at += kLanes) {
      const int64_t unit = panel * kUnits + at, left = each - at;
      Vec input[kGates], hidden[kGates], saved[Cell::kSaved];
      for (int gate = 0; gate < kGates; ++gate) {
        input[gate] = load(inputs + gate * each + at, left);
        hidden[gate] = load(hiddens + gate * each + at, left);
      }
      const Vec state = Cell::forward(input, hidden, load(own(u) + unit, left), saved);
      store(args_.rows[args_.loaded() + u] + unit, state, left);
      for (int i = 0; i < Cell::kSaved && u < args_.live(); ++i) {
        store(args_.saved[u] + i * dim + unit, saved[i], left);
      }
    }
  }

  const TowerForward args_;
  const Panels own_, other_, gap_, own_bias_, input_bias_;
  const Rows& event_gates_;
};

// Of a cell's weights: those on the own state, and those on the message.
struct CellGradients {
  CellGradients(const TowerBackward& args, Launch launch)
      : own(launch, args.d_own_weight, args.d_own_bias),
        input(launch, args.d_input_weight, args.d_input_bias) {}

  void write() const { own.write(), input.write(); }

  Gradient own, input;
};

// One thread's part of the backward pass.
template <class Cell>
class CellBackward {
 public:
  // `d_attended` [rows, dim] is given where updates attend: the gradient that this sends each row.
  explicit CellBackward(const TowerBackward& args, Matrix<float> d_attended = {})
      : args_(args),
        d_attended_(d_attended),
        weights_{Product(args.own_weight), Product(args.other_weight)},
        d_gates_{Rows(args.live(), args.own_weight.rows), Rows(args.live(), args.own_weight.rows)} {
  }

  // At most kBlock updates.
  void run(int64_t first, int64_t count) {
    const int64_t base = done_.size();
    for (int64_t i = 0; i < count; ++i) {
      if (i + 1 < count) fetch(first + i + 1);
      differentiate(first + i, d_gates_[0][base + i], d_gates_[1][base + i]);
      done_.push_back(static_cast<int32_t>(first + i));
    }
    // Back through the two products. Side 0 is the own state, and loaded rows are constants.
    for (int side = 0; side < 2; ++side) {
      int64_t senders[kBlock], size = 0;
      for (int64_t i = 0; i < count; ++i) {
        if (args_.inputs[first + i][side] >= args_.loaded() || (side && d_attended_.data))
          senders[size++] = i;
      }
      const auto gates = [&](int64_t i) { return d_gates_[side][base + senders[i]]; };
      const auto input = [&](int64_t i) { return args_.d_inputs[2 * (first + senders[i]) + side]; };
      side ? weights_[1].set(size, gates, input) : weights_[0].add(size, gates, input);
    }
  }

  // After all waves. `message(u)` is as in the forward pass.
  template <class Message>
  void add_to(CellGradients& sums, Message message) const {
    const auto features = args_.details.features, encoded = args_.details.encoded;
    const int64_t dim = args_.dim(), size = done_.size();
    sums.own.add(d_gates_[0].part(0, size),
                 [&](int64_t i) { return args_.rows[args_.inputs[done_[i]][0]]; });
    const Rows whole(Gradient::kDepth, args_.d_input_weight.cols);
    sums.input.add(d_gates_[1].part(0, size), [&](int64_t i) {
      const int32_t u = done_[i];
      float* row = whole[i % Gradient::kDepth];
      copy_row(message(u), dim, row);
      if (features.cols) copy_row(features[args_.event[u]], features.cols, row + dim);
      copy_row(encoded[u], encoded.cols, row + dim + features.cols);
      return row;
    });
  }

 private:
  void fetch(int64_t u) const {
    prefetch(args_.saved[u], args_.saved.cols);
    prefetch(args_.d_rows[args_.loaded() + u], args_.dim());
    prefetch(args_.rows[args_.inputs[u][0]], args_.dim());
  }

  // Gather the gradient of an update's row from its readers, and take it back through the cell.
  void differentiate(int64_t u, float* d_hidden_row, float* d_input_row) const {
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
        store(d_input_row + gate * dim + unit, d_input[gate], left);
        store(d_hidden_row + gate * dim + unit, d_hidden[gate], left);
      }
    }
  }

  const TowerBackward args_;
  const Matrix<float> d_attended_;
  const Product weights_[2];
  const Rows d_gates_[2];      // of each side's gate sums, for each update in `done_`
  std::vector<int32_t> done_;  // the updates that this thread has run
};

}  // namespace METATGN_ISA
}  // namespace metatgn
