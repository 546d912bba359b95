// The CUDA kernels. Each call queues work on a stream and returns: none waits or allocates, so all
// can be captured in a graph. Sums run in a fixed order, whatever the size of the grid.
#pragma once

#include "../kernels.h"

namespace metatgn::cuda {

void encode(const Encoding& args, Launch launch);
void tower_forward(const TowerForward& args, Launch launch);
void tower_backward(const TowerBackward& args, Launch launch);
void attention_forward(const AttentionForward& args, Launch launch);
void attention_backward(const AttentionBackward& args, Launch launch);
void sum_readers(const ReaderSums& args, Launch launch);

}  // namespace metatgn::cuda
