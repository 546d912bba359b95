#include "cuda/kernels.h"
#include "cuda/launch.h"
#include "cuda/threads.h"

namespace metatgn::cuda {
namespace {

constexpr int kThreads = 256;

__global__ void sum_rows(const ReaderSums args) {
  each_cell(args.to.rows, args.to.cols, [&](int64_t row, int64_t j) {
    const auto term = [&](int32_t position) { return args.from[position][j]; };
    args.to[row][j] = sum_over_readers(args.readers, row, args.from.rows, term);
  });
}

}  // namespace

void sum_readers(const ReaderSums& args, Launch launch) {
  start(sum_rows, args, {blocks(args.to.rows * args.to.cols, kThreads), kThreads}, launch);
}

}  // namespace metatgn::cuda
