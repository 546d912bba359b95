#include "cuda/encoding.h"
#include "cuda/kernels.h"
#include "cuda/launch.h"

namespace metatgn::cuda {
namespace {

constexpr int kThreads = 256;

__global__ void encode_gaps(const Encoding args) {
  each_cell(args.gaps.size, args.frequencies.size, [&](int64_t i, int64_t j) {
    args.encoded[i][j] = encoded(args.gaps[i], args.frequencies[j]);
  });
}

}  // namespace

void encode(const Encoding& args, Launch launch) {
  const int64_t cells = args.gaps.size * args.frequencies.size;
  start(encode_gaps, args, {blocks(cells, kThreads), kThreads}, launch);
}

}  // namespace metatgn::cuda
