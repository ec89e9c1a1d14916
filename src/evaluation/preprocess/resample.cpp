#include "evaluation/preprocess/resample.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "core/arrays.h"

namespace twinrun {
namespace {

// Weights are fixed-point numbers with this many fractional bits.
constexpr int weight_bits = 22;

double sinc(double x) { return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi); }

double reach_of(Filter filter) {
  return filter == Filter::box ? 0.5 : filter == Filter::bicubic ? 2 : filter == Filter::lanczos ? 3 : 1;
}

double weight_at(Filter filter, double x) {
  const double far = std::abs(x);
  if (filter == Filter::box) return x > -0.5 && x <= 0.5 ? 1 : 0;
  if (far >= reach_of(filter)) return 0;
  switch (filter) {
    case Filter::hamming: return far == 0 ? 1 : sinc(far) * (0.54F + 0.46F * std::cos(far * std::numbers::pi));
    case Filter::bicubic: return far < 1 ? (1.5 * far - 2.5) * far * far + 1 : (((far - 5) * far + 8) * far - 4) * -0.5;
    case Filter::lanczos: return sinc(x) * sinc(x / 3);
    default: return 1 - far;
  }
}

// Output pixel i is a weighted sum of `taps` source pixels, starting at first[i]. Shorter windows are padded with zero
// weights.
struct Windows {
  size_t taps = 0;
  std::vector<size_t> first;
  std::vector<int32_t> weights;
};

Windows windows_for(size_t from, size_t to, Filter filter) {
  const double scale = static_cast<double>(from) / static_cast<double>(to);
  const double widening = std::max(scale, 1.0);
  const double reach = reach_of(filter) * widening;
  const auto bound = [&](size_t i, double side) {
    return static_cast<size_t>(
        std::clamp((static_cast<double>(i) + 0.5) * scale + side * reach + 0.5, 0.0, static_cast<double>(from)));
  };
  Windows windows;
  for (size_t i = 0; i < to; ++i) windows.taps = std::max(windows.taps, bound(i, 1) - bound(i, -1));
  windows.weights.resize(to * windows.taps);
  std::vector<double> raw;
  for (size_t i = 0; i < to; ++i) {
    const double centre = (static_cast<double>(i) + 0.5) * scale;
    const size_t start = bound(i, -1);
    windows.first.push_back(std::min(start, from - windows.taps));
    raw.clear();
    double sum = 0;
    for (size_t at = start; at < bound(i, 1); ++at)
      sum += raw.emplace_back(weight_at(filter, (static_cast<double>(at) - centre + 0.5) * (1 / widening)));
    for (size_t k = 0; k < raw.size() && sum != 0; ++k)
      windows.weights[i * windows.taps + start - windows.first[i] + k] =
          static_cast<int32_t>(std::lround(raw[k] / sum * (1 << weight_bits)));
  }
  return windows;
}

uint8_t to_pixel(int32_t sum) { return static_cast<uint8_t>(std::clamp(sum >> weight_bits, 0, 255)); }

template <size_t Channels>
void filter_row(const uint8_t* row, const Windows& windows, uint8_t* out) {
  const int32_t* weights = windows.weights.data();
  const size_t taps = windows.taps;
  for (const size_t first : windows.first) {
    std::array<int32_t, Channels> sums;
    sums.fill(1 << (weight_bits - 1));
    for (size_t k = 0; k < taps; ++k) {
      for (size_t c = 0; c < Channels; ++c) sums[c] += row[(first + k) * Channels + c] * weights[k];
    }
    weights += taps;
    for (size_t c = 0; c < Channels; ++c) *out++ = to_pixel(sums[c]);
  }
}

Tensor resize_across(const Tensor& picture, int64_t width, Filter filter) {
  const Shape& shape = picture.shape();
  if (shape[1] == width) return picture;
  const Windows windows = windows_for(static_cast<size_t>(shape[1]), static_cast<size_t>(width), filter);
  Tensor out = Tensor::empty(DType::uint8, {shape[0], width, shape[2]});
  for (int64_t y = 0; y < shape[0]; ++y) {
    (shape[2] == 3 ? filter_row<3> : filter_row<1>)(picture.values<uint8_t>().data() + y * shape[1] * shape[2], windows,
                                                    out.mutable_values<uint8_t>().data() + y * width * shape[2]);
  }
  return out;
}

Tensor resize_down(const Tensor& picture, int64_t height, Filter filter) {
  const Shape& shape = picture.shape();
  if (shape[0] == height) return picture;
  const Windows windows = windows_for(static_cast<size_t>(shape[0]), static_cast<size_t>(height), filter);
  Tensor out = Tensor::empty(DType::uint8, {height, shape[1], shape[2]});
  std::vector<int32_t> sums(static_cast<size_t>(shape[1] * shape[2]));
  for (size_t y = 0; y < windows.first.size(); ++y) {
    std::ranges::fill(sums, 1 << (weight_bits - 1));
    for (size_t k = 0; k < windows.taps; ++k) {
      const int32_t weight = windows.weights[y * windows.taps + k];
      const uint8_t* row = picture.values<uint8_t>().data() + (windows.first[y] + k) * sums.size();
      if (weight != 0)
        std::transform(sums.begin(), sums.end(), row, sums.begin(),
                       [weight](int32_t sum, uint8_t pixel) { return sum + pixel * weight; });
    }
    std::ranges::transform(sums, out.mutable_values<uint8_t>().data() + y * sums.size(),
                           [](int32_t sum) { return to_pixel(sum); });
  }
  return out;
}

}  // namespace

std::vector<int64_t> nearest_sources(int64_t from, int64_t to) {
  const double step = static_cast<double>(from) / static_cast<double>(to);
  std::vector<int64_t> sources;
  // The position is accumulated as Pillow does it, because a multiplication would round differently at some whole
  // numbers.
  for (double at = step / 2; std::ssize(sources) < to; at += step)
    sources.push_back(std::min(static_cast<int64_t>(at), from - 1));
  return sources;
}

Tensor resize_as_pillow(const Tensor& picture, int64_t height, int64_t width, Filter filter) {
  const Shape& shape = picture.shape();
  if (filter == Filter::nearest)
    return take(take(picture, 0, nearest_sources(shape[0], height)), 1, nearest_sources(shape[1], width));
  // Each pass rounds to bytes, so their order affects the result. Pillow resizes very tall pictures vertically first.
  constexpr int64_t very_tall_ratio = 100;
  if (shape[0] > very_tall_ratio * shape[1] && height < shape[0])
    return resize_across(resize_down(picture, height, filter), width, filter);
  return resize_down(resize_across(picture, width, filter), height, filter);
}

}  // namespace twinrun
