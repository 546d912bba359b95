// Profiles: what the events and the known labels so far say about both ends of an event, and about
// their pair. A head that predicts labels reads them.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <limits>
#include <queue>
#include <span>
#include <tuple>
#include <vector>

#include "counts/four.h"
#include "plan/copy.h"
#include "plan/numbering.h"

namespace metatgn {

// The mean of one feature over some events: with three rates of decay, and with none.
struct Means {
  static constexpr int kFeatures = 5;  // the four means, and the deviation of the last

  Four weights{}, means{};
  float variance = 0;
  double last = 0;

  void add(double stamp, float value, Four rates);
  float* describe(float* features) const;
};

// The stamps of some events whose labels are known, by label and in order.
struct KnownLabels {
  static constexpr int kWindows = 3;
  static constexpr int kFeatures = 3 * (kWindows + 1) + 5;

  std::vector<double> negative, positive;

  void add(double stamp, bool is_positive);
  void remove(double stamp, bool is_positive);
  // A window takes in the events from its start on.
  float* describe(double stamp, const std::array<double, kWindows>& starts, float* features) const;
};

class Profiles {
 public:
  // An event (u, v) is described by the events that u sent and received, those that v received and
  // sent, and those from u to v and from v to u.
  static constexpr int kGroups = 6;

  struct Event {
    Tick tick;
    double stamp;
    int32_t src, dst;
  };
  // Of an event's records that are known, the one with the highest rank holds, and of equal ranks
  // the one that was added last.
  struct Record {
    Tick known, rank;
    int32_t event;
    bool is_positive;
  };

  // Means decay by e over each of `scales`. Labels are counted over each of `windows`, and `lag`
  // more. All three are in the unit of stamps.
  Profiles(const std::array<double, 3>& scales,
           const std::array<double, KnownLabels::kWindows>& windows, double lag, int32_t columns);

  int32_t columns() const { return columns_; }
  // The latest tick that has been counted. Only later ones can be described.
  Tick horizon() const { return horizon_; }

  // Take back whatever has been counted from this tick on. False if that reaches too far back.
  bool rewind(Tick tick);

  // Each event has a number of its own, and a tick from the horizon on. Records come in any order,
  // after their events. Each counts from just after its tick.
  void add(int32_t number, const Event& event, std::span<const float> values);
  void add(const Record& record);

  // Writes [groups, columns, Means::kFeatures] and [groups, KnownLabels::kFeatures].
  void describe(const Event& query, float* means, float* labels);

 private:
  struct Labelled {
    Event event{kNever, 0, -1, -1};
    Tick rank = kNever;  // of the record that holds
    int64_t record = -1;
    bool is_positive = false;
  };
  struct Waiting {
    Record record;
    int64_t number;

    bool operator>(const Waiting& other) const {
      return std::tie(record.known, number) > std::tie(other.record.known, other.number);
    }
  };

  std::array<int32_t, 3> groups_of(const Event& event);
  void advance_to(Tick tick);
  void count_next_event();
  void count_next_record();

  Four rates_{};
  std::array<double, KnownLabels::kWindows> windows_;
  int32_t columns_;

  template <class T>
  using Heap = std::priority_queue<T, std::vector<T>, std::greater<>>;

  Store<Labelled> events_;  // by number
  Store<float> values_;     // [events, columns]
  Heap<std::pair<Tick, int32_t>> uncounted_;
  Heap<Waiting> waiting_;
  int64_t records_ = 0;
  Tick horizon_ = kNever;
  Undo undo_;

  Numbering<uint64_t> groups_;
  Store<Means> means_;  // [groups, columns]
  std::deque<KnownLabels> labels_;
};

}  // namespace metatgn
