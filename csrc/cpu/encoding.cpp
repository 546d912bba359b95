#include "cpu/encoding.h"

namespace metatgn {
inline namespace METATGN_ISA {

void encode(const Encoding& args, Launch launch) {
  const TimeEncoder encoder(args.frequencies);
#pragma omp parallel for num_threads(launch.threads) if (args.gaps.size > 128)
  for (int64_t i = 0; i < args.gaps.size; ++i) encoder(args.gaps[i], args.encoded[i]);
}

}  // namespace METATGN_ISA
}  // namespace metatgn
