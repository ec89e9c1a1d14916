#include "formats/pixels.h"

#include "core/fail.h"
#include "formats/digest.h"

#ifdef TWINRUN_HAS_OPENCV
#include <algorithm>
#include <map>

#include <opencv2/imgcodecs.hpp>
#include <opencv2/imgproc.hpp>
#include <zlib.h>

namespace twinrun {
namespace {

Tensor tensor_of(const cv::Mat& picture) {
  const DType dtype = picture.depth() == CV_8U ? DType::uint8 : DType::float32;
  return Tensor::view_of(dtype, {picture.rows, picture.cols, picture.channels()}, picture.data,
                         std::make_shared<cv::Mat>(picture));
}

cv::Mat mat_of(const Tensor& picture) {
  const Shape& shape = picture.shape();
  const int type = CV_MAKETYPE(picture.dtype() == DType::uint8 ? CV_8U : CV_32F, static_cast<int>(shape[2]));
  return {static_cast<int>(shape[0]), static_cast<int>(shape[1]), type, const_cast<std::byte*>(picture.data())};
}

cv::Mat decode(std::string& bytes, int flags, const fs::path& path) {
  try {
    cv::Mat picture = bytes.empty() || bytes.size() > INT32_MAX
                          ? cv::Mat()
                          : cv::imdecode(cv::Mat(1, static_cast<int>(bytes.size()), CV_8U, bytes.data()), flags);
    if (picture.empty()) fail_input("cannot decode {}: it is damaged, or not a picture", path.string());
    return picture;
  } catch (const cv::Exception& error) {
    fail_input("cannot decode {}: {}", path.string(), error.err);
  }
}

// OpenCV always expands a PNG's palette indices into colours. Replacing the palette with a ramp of greys makes each
// pixel decode to its index. Returns false if the file is not a PNG with a palette.
bool replace_palette(std::string& png) {
  const auto byte_at = [&](size_t at) { return reinterpret_cast<Bytef*>(png.data()) + at; };
  constexpr size_t color_type = 25;
  if (!png.starts_with("\x89PNG") || png.size() <= color_type || png[color_type] != 3) return false;
  for (size_t at = 8, length = 0; at + 12 <= png.size(); at += length + 12) {
    length = 0;
    for (size_t i = 0; i < 4; ++i) length = length << 8 | *byte_at(at + i);
    if (png.compare(at + 4, 4, "PLTE") != 0 || at + 12 + length > png.size()) continue;
    for (size_t i = 0; i < length; ++i) *byte_at(at + 8 + i) = static_cast<Bytef>(i / 3);
    const uLong checksum = crc32(0, byte_at(at + 4), static_cast<uInt>(length + 4));
    for (size_t i = 0; i < 4; ++i) *byte_at(at + 8 + length + i) = static_cast<Bytef>(checksum >> (24 - 8 * i));
    return true;
  }
  return false;
}

// Inverts Pascal VOC's colour map, which spreads the bits of an index over red, green and blue in turn, from their top
// bits down. A colour outside the map gives 255.
int32_t voc_index(const uint8_t* bgr) {
  int32_t index = 0;
  for (int bit = 0; bit < 8; ++bit) index |= (bgr[2 - bit % 3] >> (7 - bit / 3) & 1) << bit;
  return ((bgr[2] | bgr[1]) & 31) == 0 && (bgr[0] & 63) == 0 ? index : 255;
}

}  // namespace

Tensor convert_colors(const Tensor& bgr, Colors colors) {
  if (colors == Colors::bgr) return bgr;
  cv::Mat converted;
  cv::cvtColor(mat_of(bgr), converted, colors == Colors::gray ? cv::COLOR_BGR2GRAY : cv::COLOR_BGR2RGB);
  return tensor_of(converted);
}

Tensor decode_picture(const fs::path& path, Colors colors, bool apply_exif) {
  std::string bytes = read_file(path);
  return convert_colors(
      tensor_of(decode(bytes, cv::IMREAD_COLOR | (apply_exif ? 0 : cv::IMREAD_IGNORE_ORIENTATION), path)), colors);
}

Tensor decode_label_map(const fs::path& path) {
  std::string bytes = read_file(path);
  const bool has_palette = replace_palette(bytes);
  const cv::Mat picture = decode(bytes, cv::IMREAD_UNCHANGED, path);
  Tensor labels = Tensor::empty(DType::int32, {picture.rows, picture.cols});
  const auto out = labels.mutable_values<int32_t>();
  const auto channels = static_cast<size_t>(picture.channels());
  const auto pixel = [&](size_t i) { return picture.data + i * channels; };
  bool is_grey = true;
  for (size_t i = 0; picture.depth() == CV_8U && channels >= 3 && !has_palette && is_grey && i < out.size(); ++i)
    // (128, 128, 128) is VOC's colour for cars, not a grey level.
    is_grey = pixel(i)[0] == pixel(i)[1] && pixel(i)[1] == pixel(i)[2] && pixel(i)[0] != 128;
  if (is_grey) {
    cv::Mat first;
    cv::extractChannel(picture, first, 0);
    first.convertTo(cv::Mat(picture.rows, picture.cols, CV_32S, out.data()), CV_32S);
  }
  for (size_t i = 0; !is_grey && i < out.size(); ++i) out[i] = voc_index(pixel(i));
  return labels;
}

Tensor resize_as_opencv(const Tensor& picture, int64_t height, int64_t width, Filter filter) {
  static const std::map<Filter, int> flags = {{Filter::nearest, cv::INTER_NEAREST},
                                              {Filter::bilinear, cv::INTER_LINEAR},
                                              {Filter::bicubic, cv::INTER_CUBIC},
                                              {Filter::lanczos, cv::INTER_LANCZOS4},
                                              {Filter::area, cv::INTER_AREA}};
  cv::Mat resized;
  cv::resize(mat_of(picture), resized, {static_cast<int>(width), static_cast<int>(height)}, 0, 0, flags.at(filter));
  return tensor_of(resized);
}

bool can_encode_pictures() { return true; }

Scene scene_of(const Tensor& picture, int64_t longest_side) {
  const int64_t longest = std::max({picture.shape()[0], picture.shape()[1], longest_side});
  const int64_t height = std::max<int64_t>(picture.shape()[0] * longest_side / longest, 1);
  const int64_t width = std::max<int64_t>(picture.shape()[1] * longest_side / longest, 1);
  constexpr int quality = 75;
  std::vector<uint8_t> jpeg;
  cv::imencode(".jpg", mat_of(resize_as_opencv(picture, height, width, Filter::area)), jpeg,
               {cv::IMWRITE_JPEG_QUALITY, quality});
  return {.picture = encode_base64({reinterpret_cast<const char*>(jpeg.data()), jpeg.size()}),
          .size = {static_cast<double>(width), static_cast<double>(height)}};
}

SerialOpenCv::SerialOpenCv() : threads_(cv::getNumThreads()) { cv::setNumThreads(1); }
SerialOpenCv::~SerialOpenCv() { cv::setNumThreads(threads_); }

}  // namespace twinrun
#else
namespace twinrun {
namespace {

[[noreturn]] void fail_absent() {
  fail_input("this twinrun was built without OpenCV, so it cannot take pictures. Save them as .npy, or build with it");
}

}  // namespace

Tensor convert_colors(const Tensor&, Colors) { fail_absent(); }
Tensor decode_picture(const fs::path&, Colors, bool) { fail_absent(); }
Tensor decode_label_map(const fs::path&) { fail_absent(); }
Tensor resize_as_opencv(const Tensor&, int64_t, int64_t, Filter) { fail_absent(); }
bool can_encode_pictures() { return false; }
Scene scene_of(const Tensor&, int64_t) { fail_absent(); }
SerialOpenCv::SerialOpenCv() = default;
SerialOpenCv::~SerialOpenCv() = default;

}  // namespace twinrun
#endif
