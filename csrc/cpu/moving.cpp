#include "cpu/tile.h"

namespace metatgn {
inline namespace METATGN_ISA {

void move_rows(const Move& args, Launch launch) {
  constexpr int64_t kAhead = 8, kFewFloats = 16384;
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
