#include "cpu/attention.h"

namespace metatgn {
inline namespace METATGN_ISA {

// Below this many queries, waking a second thread costs more than it saves.
constexpr int64_t kFewQueries = 16;

void attention_forward(const AttentionForward& args, Launch launch) {
  team::run(args.queries() > kFewQueries ? launch.threads : 1, [&] {
    Neighborhood neighborhood(args);
    team::own_part(0, args.queries(), 1,
                   [&](int64_t query, int64_t) { attend(args, query, neighborhood); });
  });
}

void attention_backward(const AttentionBackward& args, Launch launch) {
  team::run(args.queries() > kFewQueries ? launch.threads : 1, [&] {
    Neighborhood neighborhood(args);
    team::share(0, args.queries(), 1,
                [&](int64_t query, int64_t) { differentiate(args, query, neighborhood); });
    OwnStates().gather_gradients(args);
  });
}

}  // namespace METATGN_ISA
}  // namespace metatgn
