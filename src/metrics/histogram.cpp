#include "metrics/histogram.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace twinrun {
namespace {

// The upper 16 bits of a float select its bin. Magnitudes below 2^-32 count as zero, and those above 2^32 share one
// bin.
constexpr int32_t first_key = (127 - 32) << 7;
constexpr int32_t keys = 64 << 7;
constexpr int32_t infinity_bits = 0x7f800000;
// Stands in for the count of an empty quantization level, whose divergence would otherwise be infinite.
constexpr double smallest_count = 1e-4;
// least_divergence() tries clipping at every so many bins.
constexpr size_t divergence_stride = 8;
// least_squares() shrinks each end of the range by this factor, at most so many times: to about 5% of its extreme.
constexpr double shrink_factor = 0.97;
constexpr int most_shrinks = 100;

double edge(int32_t key) { return key == 0 ? 0 : std::bit_cast<float>((first_key + key) << 16); }

// The KL divergence between `counts` clipped to its first `kept` bins, and those bins merged into `levels` quantization
// levels.
double divergence(const std::vector<double>& counts, size_t kept, size_t levels) {
  const double inside = std::accumulate(counts.begin(), counts.begin() + static_cast<ptrdiff_t>(kept), 0.0);
  const double clipped = std::accumulate(counts.begin() + static_cast<ptrdiff_t>(kept), counts.end(), 0.0);
  if (inside <= clipped) return INFINITY;
  double sum = 0;
  for (size_t level = 0; level < levels; ++level) {
    const size_t first = level * kept / levels;
    const std::span<const double> merged(&counts[first], (level + 1) * kept / levels - first);
    const auto used = static_cast<double>(std::ranges::count_if(merged, [](double count) { return count > 0; }));
    const double rounded =
        std::max(std::accumulate(merged.begin(), merged.end(), 0.0) / std::max(used, 1.0), smallest_count) / inside;
    for (size_t i = first; i < first + merged.size(); ++i) {
      const double real = (counts[i] + (i + 1 == kept ? clipped : 0)) / (inside + clipped);
      if (real > 0) sum += real * std::log(real / rounded);
    }
  }
  return sum;
}

}  // namespace

void Histogram::add(std::span<const float> values) {
  counts_.resize(2 * static_cast<size_t>(keys));
  // Values are taken in blocks, so that everything but the counting vectorises. The bits of a float's magnitude, read
  // as an integer, sort in the same order as the magnitude.
  std::array<uint16_t, 1024> places{};
  int32_t lowest = INT32_MAX;
  int32_t highest = INT32_MIN;
  for (size_t done = 0; done < values.size(); done += places.size()) {
    const size_t count = std::min(places.size(), values.size() - done);
    int32_t bad = 0;
    for (size_t i = 0; i < count; ++i) {
      const auto bits = std::bit_cast<int32_t>(values[done + i]);
      const int32_t is_finite = (bits & INT32_MAX) < infinity_bits ? -1 : 0;
      const int32_t magnitude = bits & INT32_MAX & is_finite;
      const int32_t sign = (bits >> 31) & is_finite;
      bad += is_finite + 1;
      lowest = std::min(lowest, (magnitude ^ sign) | (~is_finite & INT32_MAX));
      highest = std::max(highest, (magnitude ^ sign) | (~is_finite & INT32_MIN));
      places[i] = static_cast<uint16_t>(keys + (std::min(std::max((magnitude >> 16) - first_key, 0), keys - 1) ^ sign));
    }
    // Zeros are counted separately. A Relu makes many, and each increment of their bin would have to wait for the
    // previous one.
    size_t others = 0;
    for (size_t i = 0; i < count; ++i) others += (places[others] = places[i]) != keys ? 1 : 0;
    for (size_t i = 0; i < others; ++i) ++counts_[places[i]];
    counts_[keys] += count - others - static_cast<size_t>(bad);
    not_finite_ += static_cast<size_t>(bad);
  }
  if (lowest > highest) return;
  const auto value_of = [](int32_t order) {
    return order < 0 ? -std::bit_cast<float>(~order) : std::bit_cast<float>(order);
  };
  min_ = std::min(min_, value_of(lowest));
  max_ = std::max(max_, value_of(highest));
}

Histogram::Span Histogram::extremes() const { return min_ <= max_ ? Span{min_, max_} : Span{}; }

std::vector<Histogram::Bin> Histogram::bins() const {
  std::vector<Bin> found;
  const auto inside = [&](double value) { return std::clamp<double>(value, min_, max_); };
  for (size_t place = 0; place < counts_.size(); ++place) {
    if (counts_[place] == 0) continue;
    const int32_t signed_key = static_cast<int32_t>(place) - keys;
    const int32_t key = signed_key < 0 ? ~signed_key : signed_key;
    const double far = key == 0 ? 0 : key + 1 == keys ? INFINITY : edge(key + 1);
    found.push_back({inside(signed_key < 0 ? -far : edge(key)), inside(signed_key < 0 ? -edge(key) : far),
                     static_cast<double>(counts_[place])});
  }
  return found;
}

Histogram::Span Histogram::percentile(double percent) const {
  const std::vector<Bin> all = bins();
  if (all.empty() || percent >= 100) return extremes();
  double total = 0;
  for (const Bin& bin : all) total += bin.count;
  const auto value_at = [&](double rank) {
    for (const Bin& bin : all) {
      if (rank <= bin.count) return bin.low + (bin.high - bin.low) * rank / bin.count;
      rank -= bin.count;
    }
    return all.back().high;
  };
  const Span span = {value_at(total * (1 - percent / 100)), value_at(total * percent / 100)};
  // In a sparse tensor both percentiles may be zero, and clipping there would erase all of its information.
  return span == Span{} ? extremes() : span;
}

Histogram::Span Histogram::least_divergence() const {
  constexpr size_t fine = 2048;
  const auto [low, high] = extremes();
  const double width = std::max(-low, high) / fine;
  if (low == high) return extremes();
  // The magnitudes are moved into bins of equal width. Zeros are left out, because every range represents them exactly.
  std::vector<double> counts(fine);
  for (const Bin& bin : bins()) {
    const double from = std::min(std::abs(bin.low), std::abs(bin.high)) / width;
    const double to = std::max(std::abs(bin.low), std::abs(bin.high)) / width;
    const size_t first = std::min(static_cast<size_t>(from), fine - 1);
    for (size_t i = first; to > 0 && i <= std::min(static_cast<size_t>(to), fine - 1); ++i) {
      const auto start = static_cast<double>(i);
      counts[i] += bin.count * (to > from ? (std::min(to, start + 1) - std::max(from, start)) / (to - from) : 1);
    }
  }
  const size_t levels = low < 0 && high > 0 ? 128 : 256;
  std::pair<double, size_t> best = {INFINITY, fine};
  for (size_t kept = fine; kept > levels; kept -= divergence_stride) {
    if (const double each = divergence(counts, kept, levels); each < best.first) best = {each, kept};
  }
  const double limit = static_cast<double>(best.second) * width;
  return {std::clamp(low, -limit, limit), std::clamp(high, -limit, limit)};
}

Histogram::Span Histogram::least_squares() const {
  const std::vector<Bin> all = bins();
  const auto error_of = [&](const Span& span) {
    const double step = (std::max(span[1], 0.0) - std::min(span[0], 0.0)) / 255;
    double sum = 0;
    for (const Bin& bin : all) {
      const double value = (bin.low + bin.high) / 2;
      const double clipped = value - std::clamp(value, std::min(span[0], 0.0), std::max(span[1], 0.0));
      sum += bin.count * (clipped * clipped + std::min(value * value, step * step / 12));
    }
    return sum;
  };
  Span best = extremes();
  double least = error_of(best);
  for (const size_t end : {size_t{1}, size_t{0}}) {
    Span tried = best;
    for (int step = 0;
         step < most_shrinks && (end == 1 ? tried[1] > std::max(tried[0], 0.0) : tried[0] < std::min(tried[1], 0.0));
         ++step) {
      tried[end] *= shrink_factor;
      if (const double error = error_of(tried); error < least && tried[0] <= tried[1])
        std::tie(best, least) = std::pair(tried, error);
    }
  }
  return best;
}

}  // namespace twinrun
