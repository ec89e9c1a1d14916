#include "formats/picture.h"

#include <algorithm>
#include <array>

#ifdef TWINRUN_HAS_OPENCV
#include <opencv2/imgcodecs.hpp>
#include <opencv2/imgproc.hpp>
#endif

#include "core/arrays.h"
#include "core/fail.h"

namespace twinrun {
namespace {

struct Geometry {
  bool batched = true;
  bool channels_last = false;
  int channels = 3;
  int height = 0;  // Zero: the picture's own.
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

// uint8 [height, width, channels].
#ifdef TWINRUN_HAS_OPENCV
Tensor decode(const fs::path& path, const Geometry& geometry, bool bgr) {
  const std::string bytes = read_file(path);
  try {
    const std::vector<unsigned char> encoded(bytes.begin(), bytes.end());
    cv::Mat picture = bytes.empty() ? cv::Mat() : cv::imdecode(encoded, cv::IMREAD_COLOR);
    if (picture.empty()) fail_input("cannot decode {}: it is damaged, or not a picture", path.string());
    if (geometry.channels == 1 || !bgr) {
      cv::cvtColor(picture, picture, geometry.channels == 1 ? cv::COLOR_BGR2GRAY : cv::COLOR_BGR2RGB);
    }
    const cv::Size size(geometry.width > 0 ? geometry.width : picture.cols,
                        geometry.height > 0 ? geometry.height : picture.rows);
    cv::Mat resized;
    cv::resize(picture, resized, size, 0, 0, cv::INTER_LINEAR);
    return Tensor::copy_of(DType::uint8, {resized.rows, resized.cols, geometry.channels}, resized.data);
  } catch (const cv::Exception& error) {
    fail_input("cannot decode {}: {}", path.string(), error.err);
  }
}
#else
Tensor decode(const fs::path& path, const Geometry&, bool) {
  fail_input("cannot read {}: this twinrun was built without OpenCV. Save the picture as .npy, or build with it",
             path.string());
}
#endif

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

bool is_picture(const fs::path& path) {
  constexpr std::array kinds = {".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm"};
  return std::ranges::count(kinds, extension_of(path)) > 0;
}

Tensor read_picture(const fs::path& path, const PictureOptions& options, const Port& port) {
  const Geometry geometry = geometry_of(options, port);
  const DType dtype = port.dtype.value_or(DType::float32);
  const double scale = options.scale.value_or(is_float(dtype) ? 1.0 / 255 : 1);
  const std::vector<double> mean = per_channel(options.mean, 0, geometry.channels, "--mean");
  const std::vector<double> deviation = per_channel(options.std, 1, geometry.channels, "--std");
  if (std::ranges::count(deviation, 0.0) > 0) fail_input("--std holds a zero, and pixels are divided by it");

  const Tensor pixels = decode(path, geometry, options.channels == "bgr");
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
