// The frames of two sides, and which of their boxes belong together.
#pragma once

#include "detection/leeway.h"
#include "metrics/overlap.h"
#include "twinrun/box_inputs.h"

namespace twinrun {

using Boxes = std::vector<Box>;
using BoxPair = std::pair<size_t, size_t>;

// Side 0 is the reference, and side 1 the test side.
struct MatchedFrame {
  std::string name;
  std::array<bool, 2> present{};
  std::array<Boxes, 2> boxes;
  std::vector<BoxPair> pairs;
  std::array<std::vector<size_t>, 2> unmatched;
};

struct Matching {
  BoxRules rules;
  View view = View::picture;
  bool camera_axes = false;
  Leeway leeway;
  std::vector<MatchedFrame> frames;

  Solid solid(const Box& box) const { return solid_of(box, view, camera_axes); }
  // As NMS sees it: in the picture, or from above.
  Solid flat(const Box& box) const { return solid_of(box, std::min(view, View::bev), camera_axes); }
  // How near a pair is, up to 1; nothing if it is too far apart for the rules.
  std::optional<double> nearness(const Box& reference, const Box& test) const;
};

// Frames go together by name. Throws if the sides have no kind of box in common.
Matching match_boxes(BoxSet reference, BoxSet test, const BoxRules& rules, Precision precision);

// The pairs with the largest total weight. Only boxes within `reach` of each other are weighed.
std::vector<BoxPair> best_pairs(const Matching& matching, const Boxes& reference, const Boxes& test, double reach,
                                const std::function<std::optional<double>(const Box&, const Box&)>& weigh);

Boxes unmatched_boxes(const MatchedFrame& frame, size_t side);
// True too if either has no class.
bool same_class(const Box& a, const Box& b);

}  // namespace twinrun
