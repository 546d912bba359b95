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
  require(event.tick >= newest_, "events are not in time order");
  require(std::isfinite(event.stamp), "a stamp is not finite");
  if (static_cast<size_t>(number) >= events_.size()) events_.resize(size_t{1} + number);
  require(events_[number].event.src < 0, "an event was added twice");
  events_[number].event = event;
  newest_ = event.tick;
  uncounted_.push_back(number);
  uncounted_values_.insert(uncounted_values_.end(), values.begin(), values.end());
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

void Profiles::count_next_event() {
  const Event& event = events_[uncounted_.front()].event;
  for (const size_t group : groups_of(event)) {
    for (int32_t column = 0; column < columns_; ++column)
      means_[group * columns_ + column].add(event.stamp, uncounted_values_[column], rates_);
  }
  horizon_ = std::max(horizon_, event.tick);
  uncounted_.pop_front();
  uncounted_values_.erase(uncounted_values_.begin(), uncounted_values_.begin() + columns_);
}

void Profiles::count(const Waiting& waiting) {
  const Record& record = waiting.record;
  Labelled& labelled = events_[record.event];
  horizon_ = std::max(horizon_, record.known);
  const std::pair rank{record.rank, waiting.number};
  if (rank < labelled.held) return;
  for (const int32_t group : groups_of(labelled.event)) {
    if (labelled.held.second >= 0)
      labels_[group].remove(labelled.event.stamp, labelled.is_positive);
    labels_[group].add(labelled.event.stamp, record.is_positive);
  }
  labelled.held = rank;
  labelled.is_positive = record.is_positive;
}

void Profiles::describe(const Event& query, float* means, float* labels) {
  require(query.tick > horizon_, "a query would see its own future");
  while (!uncounted_.empty() && events_[uncounted_.front()].event.tick < query.tick)
    count_next_event();
  for (; !waiting_.empty() && waiting_.top().record.known < query.tick; waiting_.pop())
    count(waiting_.top());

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
