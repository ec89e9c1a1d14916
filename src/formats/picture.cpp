#include "formats/picture.h"

#include <algorithm>
#include <array>

#include "core/arrays.h"
#include "core/fail.h"
#include "formats/pixels.h"

namespace twinrun {
namespace {

struct Geometry {
  bool batched = true;
  bool channels_last = false;
  int channels = 3;
  int height = 0;  // Zero keeps the picture's own size.
  int width = 0;
};

Geometry geometry_of(const PictureOptions& options, const Port& port) {
  const std::vector<Axis> axes = port.axes.value_or(std::vector<Axis>(4));
  if (axes.size() != 3 && axes.size() != 4) {
    fail_input("a picture cannot feed input '{}' {}: it needs 3 or 4 axes", port.name, type_text(port));
  }
  const size_t first = axes.size() - 3;
  const auto is_channels = [&](size_t axis) { return axes[axis].size == 1 || axes[axis].size == 3; };
  Geometry geometry{.batched = first == 1};
  geometry.channels_last =
      options.layout.empty() ? !is_channels(first) && is_channels(first + 2) : options.layout == "nhwc";
  const bool one_channel = axes[geometry.channels_last ? first + 2 : first].size == 1;
  geometry.channels = options.channels == "gray" || (options.channels.empty() && one_channel) ? 1 : 3;
  const size_t rows = geometry.channels_last ? first : first + 1;
  geometry.height = options.height.value_or(static_cast<int>(std::max<int64_t>(axes[rows].size, 0)));
  geometry.width = options.width.value_or(static_cast<int>(std::max<int64_t>(axes[rows + 1].size, 0)));
  return geometry;
}

std::vector<double> per_channel(const std::vector<double>& given, double otherwise, int channels,
                                std::string_view flag) {
  const auto count = static_cast<size_t>(channels);
  if (given.size() == count) return given;
  if (given.size() > 1)
    fail_input("{} has {} values; give one, or one for each of the {} channels", flag, given.size(), count);
  std::vector<double> repeated(count, given.empty() ? otherwise : given[0]);
  return repeated;
}

}  // namespace

const std::vector<std::string>& picture_extensions() {
  static const std::vector<std::string> kinds = {".png", ".jpg",  ".jpeg", ".bmp", ".webp",
                                                 ".tif", ".tiff", ".ppm",  ".pgm"};
  return kinds;
}

bool is_picture(const fs::path& path) { return std::ranges::count(picture_extensions(), extension_of(path)) > 0; }

Tensor read_picture(const fs::path& path, const PictureOptions& options, const Port& port) {
  return picture_input([&](Colors colors) { return decode_picture(path, colors); }, options, port);
}

Tensor picture_input(const std::function<Tensor(Colors)>& decode, const PictureOptions& options, const Port& port) {
  const Geometry geometry = geometry_of(options, port);
  const DType dtype = port.dtype.value_or(DType::float32);
  const double scale = options.scale.value_or(is_float(dtype) ? 1.0 / 255 : 1);
  const std::vector<double> mean = per_channel(options.mean, 0, geometry.channels, "--mean");
  const std::vector<double> deviation = per_channel(options.std, 1, geometry.channels, "--std");
  if (std::ranges::count(deviation, 0.0) > 0) fail_input("--std holds a zero, and pixels are divided by it");

  const Tensor whole = decode(geometry.channels == 1      ? Colors::gray
                              : options.channels == "bgr" ? Colors::bgr
                                                          : Colors::rgb);
  const Tensor pixels = resize_as_opencv(whole, geometry.height > 0 ? geometry.height : whole.shape()[0],
                                         geometry.width > 0 ? geometry.width : whole.shape()[1], Filter::bilinear);
  std::vector<double> values = to_doubles(pixels);
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = (values[i] * scale - mean[i % mean.size()]) / deviation[i % mean.size()];
  Tensor tensor = from_doubles(dtype, pixels.shape(), values);
  if (!geometry.channels_last) tensor = transpose(tensor, {2, 0, 1});
  Shape shape = tensor.shape();
  if (geometry.batched) shape.insert(shape.begin(), 1);
  return tensor.reshape(shape);
}

}  // namespace twinrun
