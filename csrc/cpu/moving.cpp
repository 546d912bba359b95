#include "cpu/tile.h"

namespace metatgn {
inline namespace METATGN_ISA {

constexpr int64_t kFewFloats = 16384;

void sum_readers(const ReaderSums& args, Launch launch) {
  const auto& [offsets, positions] = args.readers;
  const int64_t rows = args.to.rows, cols = args.to.cols;
  team::run(fitted(launch, rows * cols, kFewFloats).threads, [&] {
    team::own_part(0, rows, 1, [&](int64_t row, int64_t) {
      float* sum = args.to[row];
      std::fill_n(sum, cols, 0.0f);
      if (row + 1 >= offsets.size) return;
      for (int64_t i = offsets[row]; i < offsets[row + 1]; ++i) {
        const float* term = args.from[positions[i]];
#pragma omp simd
        for (int64_t j = 0; j < cols; ++j) sum[j] += term[j];
      }
    });
  });
}

void move_rows(const Move& args, Launch launch) {
  constexpr int64_t kAhead = 8;
  const int64_t count = args.from_rows.size, cols = args.from.cols;
  const auto to = [&](int64_t i) { return args.to[args.to_rows.size ? args.to_rows[i] : i]; };
  team::run(fitted(launch, count * cols, kFewFloats).threads, [&] {
    team::own_part(0, count, count, [&](int64_t first, int64_t size) {
      for (int64_t i = first; i < first + size; ++i) {
        if (i + kAhead < count) prefetch(args.from[args.from_rows[i + kAhead]], cols);
        copy_row(args.from[args.from_rows[i]], cols, to(i));
      }
    });
  });
}

}  // namespace METATGN_ISA
}  // namespace metatgn
