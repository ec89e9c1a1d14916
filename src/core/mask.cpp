#include "core/mask.h"

#include <algorithm>
#include <cmath>

namespace twinrun {
namespace {

// COCO walks an outline on a grid that is this much finer than the pixels.
constexpr int64_t fineness = 5;

struct Point {
  int64_t x = 0;
  int64_t y = 0;
};

// Rounds as pycocotools does: it adds 0.5 and truncates towards zero. Any other rounding gives different masks.
int64_t coco_round(double value) { return static_cast<int64_t>(std::trunc(value + 0.5)); }

// Calls `visit` for each grid point from `from` to `to`. The line is always computed from the end with the smaller
// coordinate, so both directions give the same points.
template <typename Visit>
void walk(Point from, Point to, Visit visit) {
  const bool along_x = std::abs(to.x - from.x) >= std::abs(to.y - from.y);
  if (!along_x) from = {from.y, from.x}, to = {to.y, to.x};
  const bool backwards = from.x > to.x;
  if (backwards) std::swap(from, to);
  const int64_t length = to.x - from.x;
  const double slope = length == 0 ? 0 : static_cast<double>(to.y - from.y) / static_cast<double>(length);
  for (int64_t step = 0; step <= length; ++step) {
    const int64_t t = backwards ? length - step : step;
    const int64_t across = coco_round(static_cast<double>(from.y) + slope * static_cast<double>(t));
    visit(along_x ? Point{from.x + t, across} : Point{across, from.x + t});
  }
}

// The pixel numbers at which the outline crosses the middle of a column. Each starts or ends a run of the mask.
std::vector<uint32_t> crossings(const std::vector<double>& polygon, uint32_t height, uint32_t width) {
  const size_t corners = polygon.size() / 2;
  const auto corner = [&](size_t i) {
    return Point{coco_round(fineness * polygon[2 * (i % corners)]),
                 coco_round(fineness * polygon[2 * (i % corners) + 1])};
  };
  std::vector<uint32_t> found;
  std::optional<Point> last;
  const auto visit = [&](Point point) {
    const int64_t left = last && point.x < last->x ? point.x : point.x - 1;
    if (last && point.x != last->x && left >= 0 && left % fineness == fineness / 2 && left / fineness < width) {
      const double row = (static_cast<double>(std::min(point.y, last->y)) + 0.5) / fineness - 0.5;
      found.push_back(static_cast<uint32_t>(left / fineness) * height +
                      static_cast<uint32_t>(std::ceil(std::clamp<double>(row, 0, height))));
    }
    last = point;
  };
  for (size_t i = 0; i < corners; ++i) walk(corner(i), corner(i + 1), visit);
  std::ranges::sort(found);
  if (found.size() % 2 != 0) found.push_back(height * width);
  return found;
}

}  // namespace

std::optional<Mask> mask_from_counts(std::span<const int64_t> counts, uint32_t height, uint32_t width) {
  Mask mask{height, width};
  const int64_t pixels = int64_t{height} * width;
  int64_t at = 0;
  for (size_t i = 0; i < counts.size(); ++i) {
    if (counts[i] < 0 || counts[i] > pixels - at) return std::nullopt;
    if (i % 2 == 1 && counts[i] > 0)
      mask.edges.insert(mask.edges.end(), {static_cast<uint32_t>(at), static_cast<uint32_t>(at + counts[i])});
    at += counts[i];
  }
  return at == pixels ? std::optional(mask) : std::nullopt;
}

// Each count is a signed number in groups of five bits, lowest first; a sixth bit says that more groups follow. From
// the fourth count on, the stored number is the difference from the count two places earlier.
std::optional<std::vector<int64_t>> decode_counts(std::string_view text) {
  std::vector<int64_t> counts;
  int64_t value = 0;
  int shift = 0;
  for (const char letter : text) {
    const int bits = letter - '0';
    if (bits < 0 || bits > 63 || shift > 30) return std::nullopt;
    value += int64_t{bits & 31} << shift;
    shift += 5;
    if ((bits & 32) != 0) continue;
    if ((bits & 16) != 0) value -= int64_t{1} << shift;
    counts.push_back(value + (counts.size() > 2 ? counts[counts.size() - 2] : 0));
    value = shift = 0;
  }
  return shift == 0 ? std::optional(counts) : std::nullopt;
}

Mask mask_from_polygons(const std::vector<std::vector<double>>& polygons, uint32_t height, uint32_t width) {
  std::vector<std::pair<uint32_t, uint32_t>> runs;
  for (const auto& polygon : polygons) {
    const std::vector<uint32_t> edges = crossings(polygon, height, width);
    for (size_t i = 0; i < edges.size(); i += 2) {
      if (edges[i] < edges[i + 1]) runs.emplace_back(edges[i], edges[i + 1]);
    }
  }
  std::ranges::sort(runs);
  Mask mask{height, width};
  for (const auto& [first, end] : runs) {
    if (!mask.edges.empty() && first <= mask.edges.back()) {
      mask.edges.back() = std::max(mask.edges.back(), end);
    } else {
      mask.edges.insert(mask.edges.end(), {first, end});
    }
  }
  return mask;
}

uint64_t area(const Mask& mask) {
  uint64_t pixels = 0;
  for (size_t i = 0; i < mask.edges.size(); i += 2) pixels += mask.edges[i + 1] - mask.edges[i];
  return pixels;
}

uint64_t intersection_area(const Mask& a, const Mask& b) {
  if (a.edges.empty() || b.edges.empty() || a.edges.back() <= b.edges.front() || b.edges.back() <= a.edges.front())
    return 0;
  uint64_t pixels = 0;
  for (size_t i = 0, j = 0; i < a.edges.size() && j < b.edges.size();) {
    const uint32_t first = std::max(a.edges[i], b.edges[j]);
    const uint32_t end = std::min(a.edges[i + 1], b.edges[j + 1]);
    if (first < end) pixels += end - first;
    (a.edges[i + 1] == end ? i : j) += 2;
  }
  return pixels;
}

std::array<double, 4> bounding_box(const Mask& mask) {
  if (mask.edges.empty()) return {};
  uint32_t top = mask.height;
  uint32_t bottom = 0;
  for (size_t i = 0; i < mask.edges.size(); i += 2) {
    const uint32_t last = mask.edges[i + 1] - 1;
    const bool wraps = mask.edges[i] / mask.height != last / mask.height;
    top = std::min(top, wraps ? 0 : mask.edges[i] % mask.height);
    bottom = std::max(bottom, wraps ? mask.height : last % mask.height + 1);
  }
  const uint32_t left = mask.edges.front() / mask.height;
  const uint32_t right = (mask.edges.back() - 1) / mask.height + 1;
  return {1.0 * left, 1.0 * top, 1.0 * (right - left), 1.0 * (bottom - top)};
}

}  // namespace twinrun
