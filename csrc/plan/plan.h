// A plan: one step of the tower, spelled out in integers for an executor that knows nothing of
// levels or time.
//
// A step works on its own rows: first those loaded from the state table, then one for each update.
// Where the other end of an update attends to its neighbours, a *message row* for each follows.
// An update is *live* if a prediction of the step depends on it. Only live updates need a backward
// pass, and they are numbered first.
#pragma once

#include <cstdint>
#include <vector>

namespace metatgn {

using Indices = std::vector<int32_t>;

// For each of a range of rows, the positions that read it, in rising order. A row sums its
// gradient over them, so backward needs no atomics and repeats exactly.
struct Readers {
  Indices offsets;  // [rows + 1]
  Indices positions;
};

struct NeighborLists {
  int32_t width = 0;
  Indices rows;              // [lists, width]: newest first, then -1
  Indices events;            // [lists, width]
  std::vector<double> ages;  // [lists, width]
  Readers readers;           // of each loaded or live row; positions in `rows`
};

struct Plan {
  Indices loads;         // [loaded]: the table slot of each loaded row
  Indices row_nodes;     // [rows]: the node that each row belongs to
  Indices commit_slots;  // afterwards, table[commit_slots] = rows[commit_rows]
  Indices commit_rows;

  Indices events;             // the distinct events read; other members index this list
  int32_t update_events = 0;  // how many of them, from the first, `update_event` names

  Indices update_inputs;     // [updates, 2]: own row, other end's row
  Indices update_event;      // [updates]
  std::vector<double> gaps;  // [updates]
  Indices order;             // [updates]: sorted by wave
  Indices waves;             // offsets into `order`
  Indices live_waves;        // offsets into the live updates, which are numbered by wave
  Readers update_readers;    // of each live update's row; positions in `update_inputs`
  NeighborLists update_neighbors;

  int32_t predictions = 0;         // each has one query for each of its nodes
  Indices query_nodes;             // [queries]: -1 where there is no node
  Indices query_rows;              // [queries]
  std::vector<double> query_ages;  // [queries]: since the state's last update
  NeighborLists neighbors;
  std::vector<float> history;  // [predictions, nodes - 1, features]: the first node with each other
};

}  // namespace metatgn
