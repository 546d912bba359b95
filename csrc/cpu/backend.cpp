#include "cpu/kernels.h"

#define METATGN_QUOTE(name) #name
#define METATGN_NAME(name) METATGN_QUOTE(name)

namespace metatgn {
inline namespace METATGN_ISA {

extern const Backend backend{
    METATGN_NAME(METATGN_ISA), encode,           tower_forward,  tower_backward, attention_forward,
    attention_backward,        sum_readers,      move_rows,      layer_forward,  layer_backward,
    decoder_forward,           decoder_backward, counts_forward, dyrep_forward,  dyrep_backward};

}  // namespace METATGN_ISA
}  // namespace metatgn
