// Applies the preprocessing transforms to a picture.
#pragma once

#include "evaluation/config/recipe.h"

namespace twinrun {

// Where the picture lies in the model's input: input = original * scale + offset. Each pair is (y, x).
struct Placement {
  std::array<int64_t, 2> original{};
  std::array<int64_t, 2> input{};
  std::array<double, 2> scale = {1, 1};
  std::array<double, 2> offset{};
};

// A Picture holds pixels during preprocessing, and tracks where the original lies in them.
class Picture {
 public:
  // uint8 or float32 [height, width, 1 or 3].
  explicit Picture(Tensor pixels);

  // Applies the transforms, and returns one picture for each crop that they produce. Throws if a transform cannot take
  // a picture of this size.
  std::vector<Picture> transformed(const std::vector<PictureTransform>& transforms) const;

  const Placement& placement() const { return placement_; }
  int64_t channels() const { return pixels_.shape()[2]; }
  // Writes each channel's plane, `plane_stride` floats apart.
  void write_planes(float* out, size_t plane_stride) const;

 private:
  std::vector<Picture> after(const Resize& resize) const;
  std::vector<Picture> after(const Crop& crop) const;
  std::vector<Picture> after(const Pad& pad) const;
  std::vector<Picture> after(const Normalize& normalize) const;
  std::vector<Picture> after(const SwapChannels& swap) const;

  Picture resized(int64_t height, int64_t width, bool as_pillow, Filter filter) const;
  // The window may reach past the picture, where it gets `fill`.
  Picture window(int64_t top, int64_t left, int64_t height, int64_t width, const std::vector<double>& fill = {0}) const;
  Picture mirrored() const;
  Picture with_tables_applied() const;

  Tensor pixels_;
  // A lookup table for each channel, from a byte to its normalised value. Normalising changes only the tables, so that
  // the pixels are converted once, at the end.
  std::vector<std::array<float, 256>> tables_;
  Placement placement_;
};

}  // namespace twinrun
