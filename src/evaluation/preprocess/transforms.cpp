#include "evaluation/preprocess/transforms.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/arrays.h"
#include "core/fail.h"
#include "evaluation/preprocess/resample.h"

namespace twinrun {
namespace {

double value_for(const std::vector<double>& values, size_t channel, size_t channels) {
  if (values.size() > 1 && values.size() != channels)
    fail_input("a transform has {} values, and the picture {} channel", values.size(), channels);
  return values[channel % values.size()];
}

// The formulas are those of torchvision, mmcv, transformers and Ultralytics, down to the order of the operations.
std::array<int64_t, 2> size_after(const Resize& resize, double height, double width) {
  const auto target_height = static_cast<double>(resize.height);
  const auto target_width = static_cast<double>(resize.width);
  if (resize.mode == Resize::Mode::exact) return {resize.height, resize.width};
  if (resize.mode == Resize::Mode::fit) {
    const double scale = std::min(target_height / height, target_width / width);
    const auto side = [&](double length) {
      return std::max<int64_t>(1,
                               static_cast<int64_t>(resize.rounds ? std::nearbyint(length * scale) : length * scale));
    };
    return {side(height), side(width)};
  }
  const bool tall = height > width;
  const double shorter = std::min(height, width);
  const double longer = std::max(height, width);
  double size = tall ? target_width : target_height;
  double other = tall ? target_height : target_width;
  if (const auto longest = static_cast<double>(resize.longest); longest > 0 && longer / shorter * size > longest)
    size = other = longest * shorter / longer;
  const auto short_side = std::max<int64_t>(1, std::llrint(size));
  const bool as_it_is = resize.longest > 0 && static_cast<double>(short_side) == shorter;
  const auto long_side = static_cast<int64_t>(as_it_is        ? longer
                                              : resize.rounds ? longer * (other / shorter) + 0.5
                                                              : other * longer / shorter);
  return tall ? std::array{long_side, short_side} : std::array{short_side, long_side};
}

int64_t half_margin(int64_t margin, bool as_torchvision) {
  return as_torchvision && margin > 0 ? std::llrint(static_cast<double>(margin) / 2) : margin / 2;
}

}  // namespace

Picture::Picture(Tensor pixels) : pixels_(std::move(pixels)) {
  placement_.original = placement_.input = {pixels_.shape()[0], pixels_.shape()[1]};
}

std::vector<Picture> Picture::transformed(const std::vector<PictureTransform>& transforms) const {
  std::vector<Picture> views = {*this};
  for (const PictureTransform& transform : transforms) {
    std::vector<Picture> next;
    for (const Picture& view : views)
      std::ranges::move(std::visit([&](const auto& each) { return view.after(each); }, transform),
                        std::back_inserter(next));
    views = std::move(next);
  }
  return views;
}

Picture Picture::with_tables_applied() const {
  if (tables_.empty()) return *this;
  Picture result = *this;
  result.tables_.clear();
  result.pixels_ = Tensor::empty(DType::float32, pixels_.shape());
  const auto bytes = pixels_.values<uint8_t>();
  const auto out = result.pixels_.mutable_values<float>();
  for (size_t c = 0; c < tables_.size(); ++c) {
    for (size_t i = c; i < bytes.size(); i += tables_.size()) out[i] = tables_[c][bytes[i]];
  }
  return result;
}

Picture Picture::resized(int64_t height, int64_t width, bool as_pillow, Filter filter) const {
  Picture result = with_tables_applied();
  constexpr int64_t most_pixels = int64_t{1} << 28;
  if (height * width > most_pixels)
    fail_input("a picture of {}x{} would be resized to {}x{}, which is too large", placement_.input[0],
               placement_.input[1], height, width);
  if (as_pillow && result.pixels_.dtype() != DType::uint8)
    fail_input("Pillow's resize takes 8-bit pictures. Put it before the transform that normalises");
  result.pixels_ = (as_pillow ? resize_as_pillow : resize_as_opencv)(result.pixels_, height, width, filter);
  result.placement_.input = {height, width};
  for (size_t axis = 0; axis < 2; ++axis) {
    const double factor =
        static_cast<double>(result.placement_.input[axis]) / static_cast<double>(placement_.input[axis]);
    result.placement_.scale[axis] *= factor;
    result.placement_.offset[axis] *= factor;
  }
  return result;
}

Picture Picture::window(int64_t top, int64_t left, int64_t height, int64_t width,
                        const std::vector<double>& fill) const {
  const auto [rows, columns] = placement_.input;
  const bool pads = top < 0 || left < 0 || top + height > rows || left + width > columns;
  Picture result = pads ? with_tables_applied() : *this;
  const Tensor source = result.pixels_;
  result.pixels_ = Tensor::empty(source.dtype(), {height, width, channels()});
  const auto pixel = static_cast<int64_t>(item_size(source.dtype())) * channels();
  std::byte* out = result.pixels_.mutable_data();
  if (pads) {
    std::vector<double> values;
    for (int64_t i = 0; i < width * channels(); ++i) {
      const double value = value_for(fill, static_cast<size_t>(i % channels()), static_cast<size_t>(channels()));
      values.push_back(is_float(source.dtype()) ? value : std::nearbyint(value));
    }
    const Tensor row = from_doubles(source.dtype(), {width * channels()}, values);
    for (int64_t y = 0; y < height; ++y) std::copy_n(row.data(), row.nbytes(), out + y * width * pixel);
  }
  const int64_t first = std::max<int64_t>(left, 0);
  for (int64_t y = std::max<int64_t>(top, 0); y < std::min(rows, top + height); ++y)
    std::copy_n(source.data() + (y * columns + first) * pixel, (std::min(columns, left + width) - first) * pixel,
                out + ((y - top) * width + first - left) * pixel);
  result.placement_.input = {height, width};
  result.placement_.offset = {placement_.offset[0] - static_cast<double>(top),
                              placement_.offset[1] - static_cast<double>(left)};
  return result;
}

Picture Picture::mirrored() const {
  Picture result = *this;
  std::vector<int64_t> columns(static_cast<size_t>(placement_.input[1]));
  std::iota(columns.rbegin(), columns.rend(), 0);
  result.pixels_ = take(pixels_, 1, columns);
  return result;
}

std::vector<Picture> Picture::after(const Resize& resize) const {
  const auto [height, width] =
      size_after(resize, static_cast<double>(placement_.input[0]), static_cast<double>(placement_.input[1]));
  return {resized(height, width, resize.as_pillow, resize.filter)};
}

std::vector<Picture> Picture::after(const Crop& crop) const {
  const auto [rows, columns] = placement_.input;
  const auto side = [&](int64_t size, int64_t whole) {
    return crop.fraction > 0 ? std::max<int64_t>(1, static_cast<int64_t>(static_cast<double>(whole) * crop.fraction))
                             : size;
  };
  const int64_t height = side(crop.height, rows);
  const int64_t width = side(crop.width, columns);
  if ((rows < height || columns < width) && crop.enlarges) {
    std::array size = {static_cast<double>(rows), static_cast<double>(columns)};
    for (const auto& [axis, wanted] : {std::pair{1, static_cast<double>(width)}, {0, static_cast<double>(height)}}) {
      if (size[axis] < wanted) size = {size[0] * wanted / size[axis], size[1] * wanted / size[axis]};
    }
    return resized(std::llrint(std::ceil(size[0])), std::llrint(std::ceil(size[1])), false, Filter::bilinear)
        .after(crop);
  }
  if (((rows < height || columns < width) && !crop.as_torchvision) ||
      (crop.kind == Crop::Kind::three && rows != height && columns != width)) {
    fail_input(
        "a crop of {}x{} does not fit the picture, which is {}x{} at that transform. {}", height, width, rows, columns,
        crop.kind == Crop::Kind::three ? "three_crop needs one side to be the crop's: resize the short side to it"
                                       : "Resize it first");
  }
  const int64_t down = half_margin(rows - height, crop.as_torchvision);
  const int64_t across = half_margin(columns - width, crop.as_torchvision);
  if (crop.kind == Crop::Kind::center) return {window(down, across, height, width)};
  std::vector<Picture> views;
  if (crop.kind == Crop::Kind::three) {
    for (const int64_t place : {0, 2, 1}) views.push_back(window(place * down, place * across, height, width));
    return views;
  }
  for (const auto& [x, y] : {std::pair{0, 0}, {4, 0}, {0, 4}, {4, 4}, {2, 2}}) {
    views.push_back(window(y * (down / 2), x * (across / 2), height, width));
    views.push_back(views.back().mirrored());
  }
  return views;
}

std::vector<Picture> Picture::after(const Pad& pad) const {
  std::array<int64_t, 2> size = {pad.height, pad.width};
  std::array<int64_t, 2> before{};
  for (size_t axis = 0; axis < 2; ++axis) {
    size[axis] = (std::max(size[axis], placement_.input[axis]) + pad.multiple - 1) / pad.multiple * pad.multiple;
    const int64_t margin = size[axis] - placement_.input[axis];
    before[axis] = pad.place == Pad::Place::center ? margin / 2 : pad.place == Pad::Place::left_top ? margin : 0;
  }
  return {window(-before[0], -before[1], size[0], size[1], pad.value)};
}

std::vector<Picture> Picture::after(const Normalize& normalize) const {
  Picture result = *this;
  const auto count = static_cast<size_t>(channels());
  const bool is_bytes = pixels_.dtype() == DType::uint8;
  if (!is_bytes) result.pixels_ = copy(pixels_);
  if (is_bytes && tables_.empty()) {
    result.tables_.resize(count);
    for (auto& table : result.tables_) std::iota(table.begin(), table.end(), 0.0F);
  }
  for (size_t c = 0; c < count; ++c) {
    const auto mean = static_cast<float>(value_for(normalize.mean, c, count));
    const auto deviation = static_cast<float>(value_for(normalize.std, c, count));
    const std::span<float> values = is_bytes ? result.tables_[c] : result.pixels_.mutable_values<float>().subspan(c);
    for (size_t i = 0; i < values.size(); i += is_bytes ? 1 : count)
      values[i] = (values[i] / static_cast<float>(normalize.divide) - mean) / deviation;
  }
  return {result};
}

std::vector<Picture> Picture::after(const SwapChannels& /*swap*/) const {
  Picture result = *this;
  if (channels() == 3) result.pixels_ = convert_colors(pixels_, Colors::rgb);
  std::ranges::reverse(result.tables_);
  return {result};
}

void Picture::write_planes(float* out, size_t plane_stride) const {
  const auto count = static_cast<size_t>(channels());
  const size_t pixels = pixels_.size() / count;
  const uint8_t* bytes = pixels_.values<uint8_t>().data();
  for (size_t c = 0; c < count; ++c, out += plane_stride) {
    if (!tables_.empty()) {
      const std::array<float, 256> table = tables_[c];
      for (size_t i = 0; i < pixels; ++i) out[i] = table[bytes[i * count + c]];
    } else if (pixels_.dtype() == DType::uint8) {
      for (size_t i = 0; i < pixels; ++i) out[i] = bytes[i * count + c];
    } else {
      for (size_t i = 0; i < pixels; ++i) out[i] = pixels_.values<float>()[i * count + c];
    }
  }
}

}  // namespace twinrun
