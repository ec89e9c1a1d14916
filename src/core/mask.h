// A binary mask as COCO keeps it: runs of pixels, down each column in turn.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace twinrun {

struct Mask {
  uint32_t height = 0;
  uint32_t width = 0;
  std::vector<uint32_t> edges;  // Ascending pixel numbers, in pairs: a run's first, and the one after its last.
};

// `counts` alternates between lengths of clear and of set runs. Returns nullopt unless they add up to height * width.
std::optional<Mask> mask_from_counts(std::span<const int64_t> counts, uint32_t height, uint32_t width);
// Decodes the counts of COCO's compressed RLE string. Returns nullopt if the string is malformed.
std::optional<std::vector<int64_t>> decode_counts(std::string_view text);
// The union of polygons, each x, y, x, y, ..., with the pixels that COCO's own tools give them.
Mask mask_from_polygons(const std::vector<std::vector<double>>& polygons, uint32_t height, uint32_t width);

uint64_t area(const Mask& mask);
uint64_t intersection_area(const Mask& a, const Mask& b);
// x, y, width, height.
std::array<double, 4> bounding_box(const Mask& mask);

}  // namespace twinrun
