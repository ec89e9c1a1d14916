#include "apps/pictures/recipe.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/arrays.h"
#include "evaluation/preprocess/resample.h"

namespace twinrun {
namespace {

// Classifiers crop 87.5% of a side, or more. This allows for two thirds.
constexpr double most_resize_before_crop = 1.5;

int64_t rounded(double value, Framing::Round round) {
  constexpr double slack = 1e-9;
  const double whole = round == Framing::Round::nearest ? std::nearbyint(value)
                       : round == Framing::Round::down  ? std::floor(value + slack)
                                                        : std::ceil(value - slack);
  return std::max<int64_t>(1, static_cast<int64_t>(whole));
}

// Where something begins that leaves this margin. The margin is negative if it is the larger.
int64_t start_within(int64_t margin, Framing::Place place) {
  using enum Framing::Place;
  const int64_t size = std::abs(margin);
  const int64_t before = place == center        ? size / 2
                         : place == center_even ? std::llrint(static_cast<double>(size) / 2)
                         : place == center_up   ? (size + 1) / 2
                         : place == start       ? 0
                                                : size;
  return margin < 0 ? -before : before;
}

// Bilinear, with the corners of the two pictures aligned, or else only their first pixels.
template <bool AlignsCorners>
Tensor resize_from_corner(const Tensor& picture, const Extent& size) {
  const Shape& shape = picture.shape();
  const auto source_of = [&](int64_t place, size_t axis) {
    const double at = static_cast<double>(place * (shape[axis] - AlignsCorners)) /
                      static_cast<double>(std::max<int64_t>(size[axis] - AlignsCorners, 1));
    const auto low = static_cast<int64_t>(at);
    return std::tuple(low, std::min(low + 1, shape[axis] - 1), at - static_cast<double>(low));
  };
  Tensor resized = Tensor::empty(DType::uint8, {size[0], size[1], shape[2]});
  uint8_t* out = resized.mutable_values<uint8_t>().data();
  for (int64_t y = 0; y < size[0]; ++y) {
    const auto [top, bottom, down] = source_of(y, 0);
    for (int64_t x = 0; x < size[1]; ++x) {
      const auto [left, right, across] = source_of(x, 1);
      for (int64_t c = 0; c < shape[2]; ++c) {
        const auto in_row = [&](int64_t row) {
          const uint8_t* pixels = picture.values<uint8_t>().data() + row * shape[1] * shape[2] + c;
          return pixels[left * shape[2]] * (1 - across) + pixels[right * shape[2]] * across;
        };
        *out++ = static_cast<uint8_t>(std::lround(in_row(top) * (1 - down) + in_row(bottom) * down));
      }
    }
  }
  return resized;
}

template <Tensor (*Resize)(const Tensor&, int64_t, int64_t, Filter), Filter Kind>
Tensor resize_with(const Tensor& picture, const Extent& size) {
  return Resize(picture, size[0], size[1], Kind);
}

}  // namespace

std::vector<Framing> framings_for(const Extent& tensor) {
  using enum Framing::Kind;
  using enum Framing::Round;
  using enum Framing::Place;
  std::vector<Framing> all = {{stretch}};
  for (const auto place : {center, start, end, center_up}) {
    for (const auto round : {nearest, down, up}) all.push_back({letterbox, std::ranges::max(tensor), round, place});
  }
  const auto largest = static_cast<int64_t>(most_resize_before_crop * static_cast<double>(std::ranges::max(tensor)));
  for (const auto place : {center_even, center, center_up, start}) {
    for (int64_t size = std::ranges::min(tensor); size <= largest; ++size)
      all.insert(all.end(), {{short_side, size, down, place},
                             {short_side, size, nearest, place},
                             {short_side, size, up, place},
                             {square, size, down, place}});
    all.insert(all.end(), {{cut_first, 0, down, place}, {unscaled, 0, down, place}});
  }
  return all;
}

std::optional<PictureWindow> window_of(const Framing& framing, const Extent& picture, const Extent& tensor) {
  using enum Framing::Kind;
  const auto ratio = [](int64_t a, int64_t b) { return static_cast<double>(a) / static_cast<double>(b); };
  const auto scaled = [&](const Extent& sides, double scale) {
    return Extent{rounded(static_cast<double>(sides[0]) * scale, framing.round),
                  rounded(static_cast<double>(sides[1]) * scale, framing.round)};
  };
  PictureWindow window{.cut = picture, .resized = tensor};
  if (framing.kind == letterbox)
    window.resized = scaled(picture, std::min(ratio(tensor[0], picture[0]), ratio(tensor[1], picture[1])));
  if (framing.kind == unscaled) window.resized = picture;
  if (framing.kind == short_side) window.resized = scaled(picture, ratio(framing.size, std::ranges::min(picture)));
  if (framing.kind == square) window.resized = {framing.size, framing.size};
  if (framing.kind == cut_first)
    window.cut = scaled(tensor, std::min(ratio(picture[0], tensor[0]), ratio(picture[1], tensor[1])));
  for (size_t axis = 0; axis < 2; ++axis) {
    if ((framing.kind == short_side || framing.kind == square) && window.resized[axis] < tensor[axis])
      return std::nullopt;
    window.first[axis] = start_within(picture[axis] - window.cut[axis], framing.place);
    window.offset[axis] = start_within(tensor[axis] - window.resized[axis], framing.place);
  }
  return window;
}

// PyTorch's filters are OpenCV's, and with antialiasing Pillow's, to one grey level.
const std::vector<Resizer>& resizers() {
  using enum Filter;
  static const std::vector<Resizer> table = {
      {"OpenCV's bilinear filter", "library: opencv, filter: bilinear", resize_with<resize_as_opencv, bilinear>},
      {"Pillow's bilinear filter, which antialiases", "library: pillow, filter: bilinear",
       resize_with<resize_as_pillow, bilinear>},
      {"OpenCV's area filter", "library: opencv, filter: area", resize_with<resize_as_opencv, area>},
      {"Pillow's bicubic filter, which antialiases", "library: pillow, filter: bicubic",
       resize_with<resize_as_pillow, bicubic>},
      {"OpenCV's bicubic filter", "library: opencv, filter: bicubic", resize_with<resize_as_opencv, bicubic>},
      {"OpenCV's nearest filter", "library: opencv, filter: nearest", resize_with<resize_as_opencv, nearest>},
      {"Pillow's nearest filter", "library: pillow, filter: nearest", resize_with<resize_as_pillow, nearest>},
      {"OpenCV's Lanczos filter", "library: opencv, filter: lanczos", resize_with<resize_as_opencv, lanczos>},
      {"Pillow's Lanczos filter, which antialiases", "library: pillow, filter: lanczos",
       resize_with<resize_as_pillow, lanczos>},
      {"Pillow's box filter, which antialiases", "library: pillow, filter: box", resize_with<resize_as_pillow, box>},
      {"Pillow's Hamming filter, which antialiases", "library: pillow, filter: hamming",
       resize_with<resize_as_pillow, hamming>},
      {"a bilinear filter with align_corners", nullptr, resize_from_corner<true>},
      {"a bilinear filter without half-pixel centres, as TensorFlow 1 has", nullptr, resize_from_corner<false>}};
  return table;
}

Tensor turned(const Tensor& picture, unsigned turn) {
  Tensor result = (turn & transposed) != 0 ? transpose(picture, {1, 0, 2}) : picture;
  for (const auto& [flip, axis] : {std::pair<unsigned, size_t>{upside_down, 0}, {mirrored, 1}}) {
    if ((turn & flip) == 0) continue;
    std::vector<int64_t> places(static_cast<size_t>(result.shape()[axis]));
    std::iota(places.rbegin(), places.rend(), 0);
    result = take(result, axis, places);
  }
  return result;
}

}  // namespace twinrun
