// Resizes pictures exactly as Pillow does. Unlike OpenCV's, Pillow's filters widen when a picture shrinks.
#pragma once

#include "formats/pixels.h"

namespace twinrun {

// The picture is uint8 [height, width, channels].
Tensor resize_as_pillow(const Tensor& picture, int64_t height, int64_t width, Filter filter);

// For each output pixel along one axis, the source pixel that Pillow's nearest filter picks.
std::vector<int64_t> nearest_sources(int64_t from, int64_t to);

}  // namespace twinrun
