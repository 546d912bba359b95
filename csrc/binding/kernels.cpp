// Checks the shapes and indices of each kernel's arguments, then runs it.
#include <pybind11/stl.h>

#include <limits>

#include "binding/arguments.h"
#include "cpu/dispatch.h"
#include "cuda/backend.h"

namespace py = pybind11;

namespace metatgn {
namespace {

constexpr int64_t kAny = Arguments::kAny;
constexpr int64_t kNoLimit = std::numeric_limits<int32_t>::max();

const Backend* cpu_backend = cpu_backends().front();

#ifdef METATGN_CUDA
const Backend* const gpu_backend = &cuda::backend;
const std::vector<int> gpu_architectures = cuda::architectures();
#else
const Backend* const gpu_backend = nullptr;
const std::vector<int> gpu_architectures;
#endif

Encoding read_encoding(const Arguments& in) {
  Encoding args{};
  args.gaps = in.span<const double>("gaps");
  args.frequencies = in.span<const double>("frequencies");
  args.encoded = in.matrix<float>("encoded", args.gaps.size, args.frequencies.size);
  return args;
}

ReaderLists read_readers(const Arguments& in, const std::string& of, int64_t rows,
                         int64_t positions) {
  ReaderLists readers{};
  readers.positions = in.indices((of + "_reader_positions").c_str(), kAny, 0, positions);
  readers.offsets = in.offsets((of + "_reader_offsets").c_str(), rows == kAny ? kAny : rows + 1,
                               readers.positions.size);
  return readers;
}

Tower read_tower(const Arguments& in) {
  Tower args{};
  args.rows = in.matrix<float>("rows");
  const int64_t dim = args.dim();
  in.check(dim > 0, "rows", "has no columns");
  args.own_weight = in.matrix<const float>("own_weight", kAny, dim);
  const bool gru = args.own_weight.rows == 3 * dim;
  in.check(gru || args.own_weight.rows == dim, "own_weight", "is neither a GRU's nor an RNN's");
  args.cell = gru ? CellKind::kGru : CellKind::kRnn;
  args.other_weight = in.matrix<const float>("other_weight", args.own_weight.rows, dim);
  args.inputs = in.indices("inputs", kAny, 2, 0, args.rows.rows);
  args.saved = in.matrix<float>("saved", kAny, gru ? 4 * dim : dim);
  in.check(args.loaded() >= 0 && args.live() <= args.inputs.rows, "inputs", "has the wrong shape");
  return args;
}

TowerForward read_tower_forward(const Arguments& in) {
  TowerForward args{read_tower(in)};
  const int64_t updates = args.inputs.rows, gates = args.own_weight.rows;
  args.own_bias = in.span<const float>("own_bias", gates);
  args.gap_gates = in.matrix<const float>("gap_gates", updates, gates);
  args.event_gates = in.matrix<const float>("event_gates", kAny, gates);
  args.event =
      in.indices("event", updates, 0, args.event_gates.rows ? args.event_gates.rows : kNoLimit);
  args.order = in.indices("order", updates, 0, updates);
  args.waves = in.offsets("waves", kAny, updates);
  return args;
}

TowerBackward read_tower_backward(const Arguments& in) {
  TowerBackward args{read_tower(in)};
  const int64_t live = args.live(), gates = args.own_weight.rows;
  args.d_rows = in.matrix<const float>("d_rows", args.rows.rows, args.dim());
  args.live_waves = in.offsets("live_waves", kAny, live);
  args.readers = read_readers(in, "update", live, 2 * live);
  args.d_input = in.matrix<float>("d_input", live, gates);
  args.d_hidden = in.matrix<float>("d_hidden", live, gates);
  args.d_inputs = in.matrix<float>("d_inputs", 2 * live, args.dim());
  return args;
}

// With `narrow`, the query has only the columns that meet a state.
Attention read_attention(const Arguments& in, bool narrow = false) {
  Attention args{};
  args.states = in.matrix<const float>("states");
  args.features = in.matrix<const float>("features");
  args.frequencies = in.span<const double>("frequencies");
  args.neighbor_rows = in.indices("neighbor_rows", kAny, kAny, -1, args.states.rows);
  const int64_t queries = args.queries(), neighbors = args.neighbors();
  // A query with no neighbours names event 0 and never reads it.
  args.neighbor_events =
      in.indices("neighbor_events", queries, neighbors, 0,
                 args.features.cols ? std::max<int64_t>(args.features.rows, 1) : kNoLimit);
  if (args.features.cols && args.features.rows == 0) in.indices("neighbor_rows", kAny, kAny, -1, 0);
  args.neighbor_ages = in.matrix<const double>("neighbor_ages", queries, neighbors);
  args.heads = in.scalar<uint16_t>("heads");
  args.query = in.matrix<const float>("query", args.heads * queries,
                                      narrow ? args.states.cols : args.width());
  args.weights = in.matrix<float>("weights", args.query.rows, neighbors);
  args.dropout = in.matrix<const float>("dropout", kAny, neighbors);
  in.check(args.dropout.rows == 0 || args.dropout.rows == args.query.rows, "dropout",
           "has the wrong shape");
  return args;
}

AttentionForward read_attention_forward(const Arguments& in) {
  AttentionForward args{read_attention(in)};
  args.context = in.matrix<float>("context", args.query.rows, args.width());
  return args;
}

// All but `d_query`.
AttentionBackward read_attention_gradients(const Arguments& in, const Attention& attention) {
  AttentionBackward args{attention};
  args.d_context = in.matrix<const float>("d_context", args.query.rows, args.query.cols);
  args.readers = read_readers(in, "neighbor", kAny, args.queries() * args.neighbors());
  args.constant_rows = in.scalar<int64_t>("constant_rows");
  args.d_states = in.matrix<float>("d_states", args.states.rows, args.states.cols);
  args.d_scores = in.matrix<float>("d_scores", args.query.rows, args.neighbors());
  return args;
}

AttentionBackward read_attention_backward(const Arguments& in) {
  AttentionBackward args = read_attention_gradients(in, read_attention(in));
  args.d_query = in.matrix<float>("d_query", args.query.rows, args.width());
  return args;
}

Projection read_projection(const Arguments& in, const Attention& attention) {
  const auto queries = in.matrix<const float>("queries", attention.queries());
  return {queries, in.matrix<const float>("key_weight", queries.cols, attention.width()),
          in.matrix<const float>("value_weight", queries.cols, attention.width())};
}

ProjectionForward read_projection_forward(const Arguments& in) {
  const auto attention = read_attention(in, true);
  const auto projection = read_projection(in, attention);
  return {projection, attention, in.matrix<float>("query"),
          in.matrix<float>("summaries", attention.queries(), projection.queries.cols)};
}

ProjectionBackward read_projection_backward(const Arguments& in) {
  const auto attention = read_attention_gradients(in, read_attention(in, true));
  const auto projection = read_projection(in, attention);
  const int64_t queries = attention.queries(), units = projection.queries.cols;
  return {projection,
          attention,
          in.matrix<const float>("d_summaries", queries, units),
          in.matrix<float>("d_context"),
          in.matrix<float>("d_queries", queries, units),
          in.matrix<float>("d_key_weight", units, attention.width()),
          in.matrix<float>("d_value_weight", units, attention.width())};
}

Summary read_summary(const Arguments& in, const Tower& tower, const Attention& attention) {
  in.check(attention.queries() == tower.inputs.rows, "neighbor_rows", "has the wrong shape");
  in.matrix<const float>("states", tower.rows.rows, tower.dim());
  return {in.matrix<const float>("query_weight", tower.dim(), tower.dim()),
          in.matrix<const float>("key_weight", tower.dim(), attention.width()),
          in.matrix<const float>("value_weight", tower.dim(), attention.width())};
}

SummaryForward read_summary_forward(const Arguments& in) {
  const auto tower = read_tower_forward(in);
  const auto attention = read_attention_forward(in);
  return {read_summary(in, tower, attention),
          tower,
          attention,
          in.span<const float>("query_bias", tower.dim()),
          in.matrix<float>("queries", tower.inputs.rows, tower.dim()),
          in.matrix<float>("query"),
          in.matrix<float>("messages", tower.inputs.rows, tower.dim())};
}

SummaryBackward read_summary_backward(const Arguments& in) {
  const auto tower = read_tower_backward(in);
  const auto attention = read_attention_backward(in);
  return {read_summary(in, tower, attention),
          tower,
          attention,
          in.matrix<float>("d_context"),
          in.matrix<float>("d_queries", tower.live(), tower.dim()),
          in.matrix<float>("d_messages", tower.live(), tower.dim())};
}

// The kernels keep the GIL, so that no other Python thread can change an index after its check.
template <class Read, class Kernel>
void bind(py::module_& module, const char* name, Read read, Kernel Backend::* kernel) {
  module.def(name, [read, kernel](const py::kwargs& given) {
    const Arguments in(given);
    const Backend* backend = in.on_gpu() ? gpu_backend : cpu_backend;
    in.check(backend, "metatgn", "was built without CUDA. Run `metatgn doctor` for the fix.");
    in.check(backend->*kernel, "this kernel", "runs on the CPU only");
    (backend->*kernel)(read(in), in.launch());
  });
}

}  // namespace

void bind_kernels(py::module_& module) {
  bind(module, "encode", read_encoding, &Backend::encode);
  bind(module, "tower_forward", read_tower_forward, &Backend::tower_forward);
  bind(module, "tower_backward", read_tower_backward, &Backend::tower_backward);
  bind(module, "attention_forward", read_attention_forward, &Backend::attention_forward);
  bind(module, "attention_backward", read_attention_backward, &Backend::attention_backward);
  bind(module, "projection_forward", read_projection_forward, &Backend::projection_forward);
  bind(module, "projection_backward", read_projection_backward, &Backend::projection_backward);
  bind(module, "summary_forward", read_summary_forward, &Backend::summary_forward);
  bind(module, "summary_backward", read_summary_backward, &Backend::summary_backward);

  module.def("cuda_architectures", [] { return gpu_architectures; });
  module.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const Backend* backend : cpu_backends()) names.push_back(backend->name);
    return names;
  });
  module.def("use_instruction_set", [](const std::string& name) {
    for (const Backend* backend : cpu_backends()) {
      if (name == backend->name) return void(cpu_backend = backend);
    }
    throw py::value_error("this processor cannot run " + name);
  });
}

}  // namespace metatgn
