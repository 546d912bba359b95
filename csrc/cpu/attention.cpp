#include "cpu/attention.h"

namespace metatgn {
inline namespace METATGN_ISA {

// Below this many queries, waking a second thread costs more than it saves.
constexpr int64_t kFewQueries = 16;

void attention_forward(const AttentionForward& args, Launch launch) {
#pragma omp parallel num_threads(launch.threads) if (args.queries() > kFewQueries)
  {
    Neighborhood neighborhood(args);
#pragma omp for schedule(static)
    for (int64_t query = 0; query < args.queries(); ++query) attend(args, query, neighborhood);
  }
}

void attention_backward(const AttentionBackward& args, Launch launch) {
#pragma omp parallel num_threads(launch.threads) if (args.queries() > kFewQueries)
  {
    Neighborhood neighborhood(args);
#pragma omp for schedule(static)
    for (int64_t query = 0; query < args.queries(); ++query)
      differentiate(args, query, neighborhood);
    gather_state_gradients(args);
  }
}

}  // namespace METATGN_ISA
}  // namespace metatgn
