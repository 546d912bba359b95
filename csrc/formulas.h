// The arithmetic of the cells and of the time encoding, for every back end.
//
// `V` is a float or a vector of floats. A back end declares `exponential(V)` in this namespace
// before it includes this file.
#pragma once

#ifdef __CUDACC__
#define METATGN_INLINE __host__ __device__ __forceinline__
#else
#define METATGN_INLINE inline __attribute__((always_inline))
#endif

namespace metatgn {

template <class V>
METATGN_INLINE V sigmoid(V x) {
  return 1.0f / (1.0f + exponential(-x));
}

template <class V>
METATGN_INLINE V hyperbolic_tangent(V x) {
  return 2.0f * sigmoid(2.0f * x) - 1.0f;
}

// A cell makes a new state from the old one and from two sets of gate sums, biases included:
// `input` from the message and `hidden` from the old state. `backward` gives the gradient of both
// sets, and returns the part of the old state's gradient that bypasses them.

// torch.nn.GRUCell.
struct Gru {
  static constexpr int kGates = 3, kSaved = 4;

  template <class V>
  static METATGN_INLINE V forward(const V* input, const V* hidden, V state, V* saved) {
    const V reset = sigmoid(input[0] + hidden[0]);
    const V keep = sigmoid(input[1] + hidden[1]);
    const V fresh = hyperbolic_tangent(input[2] + reset * hidden[2]);
    saved[0] = reset, saved[1] = keep, saved[2] = fresh, saved[3] = hidden[2];
    return fresh + keep * (state - fresh);
  }

  template <class V>
  static METATGN_INLINE V backward(V grad, V state, const V* saved, V* d_input, V* d_hidden) {
    const V reset = saved[0], keep = saved[1], fresh = saved[2];
    d_input[2] = grad * (1.0f - keep) * (1.0f - fresh * fresh);
    d_hidden[2] = d_input[2] * reset;
    d_hidden[1] = d_input[1] = grad * (state - fresh) * keep * (1.0f - keep);
    d_hidden[0] = d_input[0] = d_hidden[2] * saved[3] * (1.0f - reset);
    return grad * keep;
  }
};

// torch.nn.RNNCell with tanh.
struct Rnn {
  static constexpr int kGates = 1, kSaved = 1;

  template <class V>
  static METATGN_INLINE V forward(const V* input, const V* hidden, V /*state*/, V* saved) {
    return saved[0] = hyperbolic_tangent(input[0] + hidden[0]);
  }

  template <class V>
  static METATGN_INLINE V backward(V grad, V /*state*/, const V* saved, V* d_input, V* d_hidden) {
    d_hidden[0] = d_input[0] = grad * (1.0f - saved[0] * saved[0]);
    return V{};
  }
};

// The time encoding is cos(2 pi * frequency * gap). Its argument can be huge, so whole turns are
// taken off in double precision, and single precision is enough for the rest.

// `turns` minus the nearest integer. Adding 1.5 * 2^52 leaves no bits for a fraction.
template <class D>
METATGN_INLINE D fraction_of_turn(D turns) {
  constexpr double kRounder = 6755399441055744.0;
  return turns - ((turns + kRounder) - kRounder);
}

// cos(2 pi * fraction), by a polynomial fitted on [-1/2, 1/2].
template <class V>
METATGN_INLINE V cosine_of_turn(V fraction) {
  V x = fraction * fraction;
  // Only past 2^51 turns, where a double has lost the phase. The margin is for a fused
  // multiply-add, which can leave a fraction just past 1/2.
  x = x > 0.26f ? V{} : x;
  V sum = 6.54275576f * x - 25.9790566f;
  sum = sum * x + 60.1712123f;
  sum = sum * x - 85.4506769f;
  sum = sum * x + 64.9391567f;
  sum = sum * x - 19.7392057f;
  return sum * x + 1.0f;
}

}  // namespace metatgn
