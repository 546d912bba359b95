// What the baselines count: item kNN's paths, a source's own past, and destinations' popularity.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "counts/four.h"
#include "counts/graph.h"

namespace metatgn {

class Baselines {
 public:
  // For a candidate: the paths to it under a short memory of the source's past and under a long
  // one, and the pair's events: decayed over 300 of the source's, and all. Then its own events
  // among the last 500, 2,000 and 10,000 of the stream, and among all.
  static constexpr int kOfSource = 0, kOfCandidate = 8;

  size_t nodes() const { return past_.size(); }
  void resize(size_t nodes);
  Undo& undo() { return undo_; }
  int of_source() const { return kOfSource; }
  int of_candidate() const { return kOfCandidate; }
  void add(int32_t u, int32_t v, double stamp, int kind);
  // As for `Counts`.
  void look_from(int32_t u, double stamp, size_t candidates);
  void describe_source(int32_t, double, float*) const {}
  void describe(int32_t u, std::span<const int32_t> candidates, double stamp,
                float* features) const;

 private:
  struct Repeats {
    float decayed = 0, count = 0;
    uint32_t sent = 0;  // the source's events, as of the pair's last

    float decayed_at(uint32_t sent_now) const;
  };

  Graph graph_;
  std::vector<Repeats> repeats_;  // by pair
  std::vector<uint32_t> sent_;
  std::vector<std::vector<int32_t>> past_;  // each source's latest destinations
  std::deque<int32_t> latest_;              // the stream's, newest first
  std::vector<Four> popularity_;
  Sparse<Four> own_, peers_;
  Undo undo_;  // never on
};

}  // namespace metatgn
