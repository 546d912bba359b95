#include "cpu/encoding.h"

#include "cpu/team.h"

namespace metatgn {
inline namespace METATGN_ISA {

void encode(const Encoding& args, Launch launch) {
  const TimeEncoder encoder(args.frequencies);
  team::run(args.gaps.size > 128 ? launch.threads : 1, [&] {
    team::own_part(0, args.gaps.size, 1,
                   [&](int64_t i, int64_t) { encoder(args.gaps[i], args.encoded[i]); });
  });
}

}  // namespace METATGN_ISA
}  // namespace metatgn
