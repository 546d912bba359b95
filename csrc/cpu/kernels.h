// The CPU kernels of one instruction set. Only the gradients of weights depend on the number of
// threads.
#pragma once

#include "../kernels.h"

namespace metatgn {
inline namespace METATGN_ISA {

void encode(const Encoding& args, Launch launch);
void tower_forward(const TowerForward& args, Launch launch);
void tower_backward(const TowerBackward& args, Launch launch);
void attention_forward(const AttentionForward& args, Launch launch);
void attention_backward(const AttentionBackward& args, Launch launch);
void sum_readers(const ReaderSums& args, Launch launch);
void move_rows(const Move& args, Launch launch);
void layer_forward(const LayerForward& args, Launch launch);
void layer_backward(const LayerBackward& args, Launch launch);
void decoder_forward(const DecoderForward& args, Launch launch);
void decoder_backward(const DecoderBackward& args, Launch launch);
void counts_forward(const CountLayers& args, Launch launch);
void dyrep_forward(const DyRepForward& args, Launch launch);
void dyrep_backward(const DyRepBackward& args, Launch launch);

}  // namespace METATGN_ISA
}  // namespace metatgn
