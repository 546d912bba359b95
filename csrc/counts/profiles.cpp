#include "counts/profiles.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "counts/tally.h"
#include "require.h"

namespace metatgn {
namespace {

constexpr float kBlank = std::numeric_limits<float>::quiet_NaN();
constexpr int32_t kAnyone = -1;
constexpr size_t kUndoable = 16384;  // events and records

uint64_t key(int32_t src, int32_t dst) {
  return uint64_t{static_cast<uint32_t>(src)} << 32 | static_cast<uint32_t>(dst);
}

size_t count_from(const std::vector<double>& stamps, double start) {
  return stamps.end() - std::ranges::lower_bound(stamps, start);
}

}  // namespace

void Means::add(double stamp, float value, Four rates) {
  if (!std::isfinite(value)) return;
  const float age = age_at(stamp, last), old_distance = value - means[3];
  for (int i = 0; i < 4; ++i) weights[i] = weights[i] * std::exp2(-rates[i] * age) + 1;
  means += (value - means) / weights;
  variance += (old_distance * (value - means[3]) - variance) / weights[3];
  last = stamp;
}

float* Means::describe(float* features) const {
  if (weights[3] == 0) return std::fill_n(features, kFeatures, kBlank);
  features = put(means, features);
  *features++ = std::sqrt(std::max(variance, 0.0f));
  return features;
}

void KnownLabels::add(double stamp, bool is_positive) {
  auto& stamps = is_positive ? positive : negative;
  stamps.insert(std::ranges::upper_bound(stamps, stamp), stamp);
}

void KnownLabels::remove(double stamp, bool is_positive) {
  auto& stamps = is_positive ? positive : negative;
  stamps.erase(std::ranges::lower_bound(stamps, stamp));
}

float* KnownLabels::describe(double stamp, const std::array<double, kWindows>& starts,
                             float* features) const {
  const auto put_counts = [&](size_t positives, size_t negatives) {
    const auto labels = static_cast<float>(positives + negatives);
    *features++ = labels;
    *features++ = static_cast<float>(positives);
    *features++ = labels ? positives / labels : kBlank;
  };
  for (double start : starts) put_counts(count_from(positive, start), count_from(negative, start));
  put_counts(positive.size(), negative.size());

  // The positives that came after the n-th latest negative.
  const auto since_negative = [&](size_t n) {
    if (negative.size() < n) return std::span<const double>(positive);
    return std::span<const double>(std::ranges::upper_bound(positive, negative.end()[-n]),
                                   positive.end());
  };
  const auto streak = since_negative(1);
  *features++ = static_cast<float>(streak.size());
  *features++ = static_cast<float>(since_negative(4).size());
  *features++ = streak.empty() ? kBlank : age_at(stamp, streak.front());
  *features++ = positive.empty() ? kBlank : age_at(stamp, positive.back());
  *features++ = negative.empty() ? kBlank : age_at(stamp, negative.back());
  return features;
}

Profiles::Profiles(const std::array<double, 3>& scales,
                   const std::array<double, KnownLabels::kWindows>& windows, double lag,
                   int32_t columns)
    : windows_(windows), columns_(columns) {
  require(columns >= 0, "columns must not be negative");
  for (int i = 0; i < 3; ++i) rates_[i] = static_cast<float>(std::numbers::log2e / scales[i]);
  for (double& window : windows_) window += lag;
}

void Profiles::add(int32_t number, const Event& event, std::span<const float> values) {
  require(number >= 0 && event.src >= 0 && event.dst >= 0, "an event or a node is out of range");
  require(event.tick >= horizon_, "an event is too late");
  require(std::isfinite(event.stamp), "a stamp is not finite");
  events_.resize(std::max(events_.size(), size_t{1} + number));
  require(events_[number].event.src < 0, "an event was added twice");
  events_.overwrite(number, 1)[0].event = event;
  values_.resize(events_.size() * columns_);
  std::ranges::copy(values, values_.overwrite(size_t{1} * number * columns_, columns_).begin());
  uncounted_.push({event.tick, number});
}

void Profiles::add(const Record& record) {
  require(
      static_cast<size_t>(record.event) < events_.size() && events_[record.event].event.src >= 0,
      "a record names no event");
  waiting_.push({record, records_++});
}

// The three groups that an event belongs to, with room made for any that are new.
std::array<int32_t, 3> Profiles::groups_of(const Event& event) {
  const std::array groups{groups_(key(event.src, kAnyone)), groups_(key(kAnyone, event.dst)),
                          groups_(key(event.src, event.dst))};
  labels_.resize(groups_.keys().size());
  means_.resize(labels_.size() * columns_);
  return groups;
}

// Each event and record is a mark of its own, once the newest events are near.
void Profiles::advance_to(Tick tick) {
  if (uncounted_.size() < kUndoable) undo_.mark();
  undo_.keep(uncounted_.size() < kUndoable ? kUndoable : 0);
  undo_.note([this, earlier = horizon_] { horizon_ = earlier; });
  horizon_ = std::max(horizon_, tick);
}

bool Profiles::rewind(Tick tick) {
  while (horizon_ >= tick && undo_.is_on()) undo_.rewind(1);
  return horizon_ < tick;
}

void Profiles::count_next_event() {
  const auto next = uncounted_.top();
  uncounted_.pop();
  advance_to(next.first);
  undo_.note([this, next] { uncounted_.push(next); });
  const Event& event = events_[next.second].event;
  const auto values = values_.part(size_t{1} * next.second * columns_, columns_);
  for (const size_t group : groups_of(event)) {
    for (int32_t column = 0; column < columns_; ++column)
      means_.edit(undo_, group * columns_ + column).add(event.stamp, values[column], rates_);
  }
}

void Profiles::count_next_record() {
  const Waiting next = waiting_.top();
  waiting_.pop();
  const auto& [record, number] = next;
  advance_to(record.known);
  undo_.note([this, next] { waiting_.push(next); });
  const Labelled old = events_[record.event];
  if (std::pair{record.rank, number} < std::pair{old.rank, old.record}) return;
  events_.edit(undo_, record.event) = {old.event, record.rank, number, record.is_positive};
  const auto groups = groups_of(old.event);
  for (const int32_t group : groups) {
    if (old.record >= 0) labels_[group].remove(old.event.stamp, old.is_positive);
    labels_[group].add(old.event.stamp, record.is_positive);
  }
  undo_.note([this, groups, old, is_positive = record.is_positive] {
    for (const int32_t group : groups) {
      labels_[group].remove(old.event.stamp, is_positive);
      if (old.record >= 0) labels_[group].add(old.event.stamp, old.is_positive);
    }
  });
}

void Profiles::describe(const Event& query, float* means, float* labels) {
  require(query.tick > horizon_, "a query would see its own future");
  // Both are counted in one order of time, so that going back stops as early as it can.
  while (true) {
    const Tick event = uncounted_.empty() ? query.tick : uncounted_.top().first;
    const Tick record = waiting_.empty() ? query.tick : waiting_.top().record.known;
    if (std::min(event, record) >= query.tick) break;
    event <= record ? count_next_event() : count_next_record();
  }

  auto starts = windows_;
  for (double& start : starts) start = query.stamp - start;
  static const Means kNoMeans;
  static const KnownLabels kNoLabels;
  const int32_t u = query.src, v = query.dst;
  for (const uint64_t group_key :
       {key(u, kAnyone), key(kAnyone, u), key(kAnyone, v), key(v, kAnyone), key(u, v), key(v, u)}) {
    const int64_t group = groups_.find(group_key);
    for (int32_t column = 0; column < columns_; ++column)
      means = (group < 0 ? kNoMeans : means_[group * columns_ + column]).describe(means);
    labels = (group < 0 ? kNoLabels : labels_[group]).describe(query.stamp, starts, labels);
  }
}

}  // namespace metatgn
