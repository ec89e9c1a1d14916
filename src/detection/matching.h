// Pairs the frames of two sides by name, and the boxes within each frame by overlap or distance.
#pragma once

#include "detection/rounding_bounds.h"
#include "metrics/overlap.h"
#include "twinrun/boxes.h"

namespace twinrun {

using Boxes = std::vector<Box>;
using BoxPair = std::pair<size_t, size_t>;

// The name of each View, in --overlap and in results.
inline constexpr std::array<std::string_view, 3> view_names = {"2d", "bev", "3d"};

// One frame with both sides' boxes. In each array, index 0 is the reference side and index 1 the test side. `pairs` and
// `unmatched` hold indices into `boxes`.
struct MatchedFrame {
  std::string name;
  std::array<bool, 2> present{};
  std::array<Boxes, 2> boxes;
  std::vector<BoxPair> pairs;
  std::array<std::vector<size_t>, 2> unmatched;
};

// All the matched frames, with the rules and the geometry by which they were matched.
struct Matching {
  BoxRules rules;
  View view = View::picture;
  bool camera_axes = false;
  RoundingBounds rounding;
  std::vector<MatchedFrame> frames;

  Solid solid(const Box& box) const { return solid_of(box, view, camera_axes); }
  // The box in two dimensions, as NMS sees it: in the picture, or from above.
  Solid flat(const Box& box) const { return solid_of(box, std::min(view, View::bev), camera_axes); }
  // How near two boxes are, where 1 is the same place. Returns nothing if the rules do not let them form a pair.
  std::optional<double> nearness(const Box& reference, const Box& test) const;
};

// Throws if the sides have no kind of box in common.
Matching match_boxes(BoxSet reference, BoxSet test, const BoxRules& rules, Precision precision);
// By the rules, the precision and the lowest score of the options.
Matching match_boxes(BoxSet reference, BoxSet test, const BoxesOptions& options);

// Chooses the pairs with the largest total weight. Only boxes within `reach` of each other are weighed, and `weigh`
// returns nothing for two that must not be paired.
std::vector<BoxPair> best_pairs(const Matching& matching, const Boxes& reference, const Boxes& test, double reach,
                                const std::function<std::optional<double>(const Box&, const Box&)>& weigh);

Boxes unmatched_boxes(const MatchedFrame& frame, size_t side);
// A box without a class counts as being of every class.
bool same_class(const Box& a, const Box& b);

}  // namespace twinrun
