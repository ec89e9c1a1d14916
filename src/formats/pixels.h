// Decodes, encodes and resizes pictures with OpenCV. A picture is a tensor of shape [height, width, channels].
#pragma once

#include "core/file.h"
#include "twinrun/figure.h"
#include "twinrun/tensor.h"

namespace twinrun {

enum class Colors { rgb, bgr, gray };

// Resampling filters. OpenCV and Pillow each have only some of them.
enum class Filter { nearest, bilinear, bicubic, lanczos, area, box, hamming };

// Returns uint8. An alpha channel is dropped, and 16-bit channels are reduced to 8 bits.
Tensor decode_picture(const fs::path& path, Colors colors, bool apply_exif = true);
Tensor convert_colors(const Tensor& bgr, Colors colors);

// Returns int32 [height, width] with the grey levels or the palette indices. Other colours are looked up in Pascal
// VOC's colour map, and those that it lacks become 255.
Tensor decode_label_map(const fs::path& path);

// The picture must be uint8 or float32.
Tensor resize_as_opencv(const Tensor& picture, int64_t height, int64_t width, Filter filter);

// False in a build without OpenCV.
bool can_encode_pictures();
// Encodes a uint8 picture in BGR or grey as a JPEG for a report, shrunk to at most `longest_side` pixels on each side.
Scene scene_of(const Tensor& picture, int64_t longest_side);

// Keeps OpenCV from starting threads while this object lives, for callers whose own threads already fill the cores.
class SerialOpenCv {
 public:
  SerialOpenCv();
  SerialOpenCv(const SerialOpenCv&) = delete;
  SerialOpenCv& operator=(const SerialOpenCv&) = delete;
  ~SerialOpenCv();

 private:
  int threads_ = 0;
};

}  // namespace twinrun
