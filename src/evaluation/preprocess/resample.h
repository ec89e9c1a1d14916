// Pillow's resizing, to the last bit. Unlike OpenCV's, its filters widen when a picture shrinks.
#pragma once

#include "formats/pixels.h"

namespace twinrun {

// Of uint8 [height, width, channels].
Tensor resize_as_pillow(const Tensor& picture, int64_t height, int64_t width, Filter filter);

// The source of each pixel along one axis, for its nearest filter.
std::vector<int64_t> nearest_sources(int64_t from, int64_t to);

}  // namespace twinrun
