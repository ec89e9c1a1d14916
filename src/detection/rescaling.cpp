#include "detection/rescaling.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/format.h>

#include "core/median.h"
#include "detection/clipping.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

using enum Field;

// An offset below this share of a box's size is printed as 0.
constexpr double smallest_shown_offset_share = 0.005;

// The fit along one axis: test = scale * reference + offset.
struct AxisFit {
  double scale = 1;
  double offset = 0;
};

using Fit = std::array<AxisFit, 2>;
using Solids = std::vector<std::pair<Solid, Solid>>;

// Guesses which boxes belong together. If most are unmatched, they are paired in order of score, since rescaling leaves
// the scores alone. Where the two lists differ in length, a box whose score the other side lacks is skipped.
std::vector<BoxPair> likely_pairs(const Matching& matching, const MatchedFrame& frame) {
  const auto& [reference, test] = frame.boxes;
  if (frame.pairs.size() * 2 > std::min(reference.size(), test.size())) return frame.pairs;
  std::array<std::vector<size_t>, 2> order;
  for (size_t side = 0; side < 2; ++side) {
    for (size_t i = 0; i < frame.boxes[side].size(); ++i) order[side].push_back(i);
    std::ranges::stable_sort(order[side], std::greater(), [&](size_t i) { return frame.boxes[side][i][score]; });
  }
  std::vector<BoxPair> pairs;
  for (size_t i = 0, j = 0; i < order[0].size() && j < order[1].size();) {
    const Box& expected = reference[order[0][i]];
    const Box& got = test[order[1][j]];
    const double gap =
        expected.has(score) && got.has(score) && reference.size() != test.size() ? got[score] - expected[score] : 0;
    if (std::abs(gap) <= matching.rounding.of(expected, score)) {
      pairs.emplace_back(order[0][i++], order[1][j++]);
    } else {
      ++(gap < 0 ? i : j);
    }
  }
  return pairs;
}

// All of them, if too few would be left.
std::vector<BoxPair> without_clipped(const std::vector<BoxPair>& pairs, const MatchedFrame& frame) {
  const std::array edges = {ClippingEdges(frame.boxes[0]), ClippingEdges(frame.boxes[1])};
  std::vector<BoxPair> whole = pairs;
  std::erase_if(whole, [&](const BoxPair& pair) {
    return edges[0].touch(frame.boxes[0][pair.first]) || edges[1].touch(frame.boxes[1][pair.second]);
  });
  return whole.size() < policy::fewest_pairs_for_rescaling ? pairs : whole;
}

// The fit uses medians, so that wrong pairs do not distort it.
std::optional<Fit> fit_to(const Solids& pairs) {
  Fit fit;
  for (size_t axis = 0; axis < 2; ++axis) {
    const auto centre = axis == 0 ? &Solid::x : &Solid::y;
    const auto size = axis == 0 ? &Solid::dx : &Solid::dy;
    std::vector<double> scales;
    for (const auto& [reference, test] : pairs) {
      if (reference.*size > 0 && test.*size > 0) scales.push_back(test.*size / reference.*size);
    }
    if (scales.size() < policy::fewest_pairs_for_rescaling) return std::nullopt;
    fit[axis].scale = median(scales);
    std::vector<double> offsets;
    for (const auto& [reference, test] : pairs) offsets.push_back(test.*centre - fit[axis].scale * reference.*centre);
    fit[axis].offset = median(offsets);
  }
  return fit;
}

std::string fit_text(const Fit& fit, const Solid& typical) {
  std::array<std::string, 2> parts;
  for (size_t axis = 0; axis < 2; ++axis) {
    const double offset = std::abs(fit[axis].offset) < smallest_shown_offset_share * std::max(typical.dx, typical.dy)
                              ? 0
                              : fit[axis].offset;
    parts[axis] =
        fmt::format("{:.4g} {} {} {:.4g}", fit[axis].scale, "xy"[axis], offset < 0 ? '-' : '+', std::abs(offset));
  }
  return fmt::format("({}, {})", parts[0], parts[1]);
}

// What such a fit usually comes from, in a picture.
std::string advice_for(const std::vector<Fit>& fits) {
  const auto holds_for_all = [&](const auto& is_so) { return std::ranges::all_of(fits, is_so); };
  const auto is_one = [](double scale) { return std::abs(scale - 1) < policy::least_named_box_scale; };
  if (holds_for_all([&](const Fit& fit) { return is_one(fit[0].scale) && is_one(fit[1].scale); })) {
    // A letterbox pads along one axis only.
    const bool is_diagonal = holds_for_all([](const Fit& fit) {
      return policy::cure_factor * std::min(std::abs(fit[0].offset), std::abs(fit[1].offset)) >
             std::max(std::abs(fit[0].offset), std::abs(fit[1].offset));
    });
    return is_diagonal ? "The boxes have the right size and are shifted, as by half a cell. Check the grid's offset in "
                         "the decoding."
                       : "The boxes have the right size and are shifted along one axis. Take off the padding, or add "
                         "the crop's corner.";
  }
  if (holds_for_all([&](const Fit& fit) { return is_one(fit[0].scale * fit[1].scale); }))
    return "One side scales x by the picture's height, and y by its width. Swap the two.";
  return "One side has not undone a letterbox or a resize: take off the padding, then divide by the scale.";
}

void undo(const Fit& fit, Box& box, bool corners, const ClippingEdges& edges) {
  const Box before = box;
  for (size_t axis = 0; axis < 2; ++axis) {
    const auto [scale, offset] = fit[axis];
    const auto [first, second] = corners ? (axis == 0 ? std::pair{x1, x2} : std::pair{y1, y2})
                                         : (axis == 0 ? std::pair{x, dx} : std::pair{y, dy});
    box.set(first, (box[first] - offset) / scale);
    box.set(second, (box[second] - (corners ? offset : 0)) / scale);
  }
  edges.clip(box, before);
}

}  // namespace

std::vector<Correction> rescalings(const Matching& matching, const std::vector<MatchedFrame>& frames) {
  const bool corners = matching.view == View::picture;
  if (!corners && matching.camera_axes) return {};
  Solids all;
  std::vector<std::optional<Fit>> each;
  std::vector<ClippingEdges> edges;
  std::string example;
  for (const MatchedFrame& frame : frames) {
    edges.push_back(corners ? ClippingEdges(frame.boxes[0]) : ClippingEdges());
    Solids own;
    for (const auto& [i, j] :
         corners ? without_clipped(likely_pairs(matching, frame), frame) : likely_pairs(matching, frame))
      own.emplace_back(matching.flat(frame.boxes[0][i]), matching.flat(frame.boxes[1][j]));
    if (each.emplace_back(fit_to(own)) && example.empty())
      example = fmt::format("{} in {}", fit_text(*each.back(), own[0].second), frame.name);
    all.insert(all.end(), own.begin(), own.end());
  }
  const auto fit = fit_to(all);
  if (!fit) return {};
  const std::vector<Field> fields = corners ? std::vector{x1, y1, x2, y2} : std::vector{x, y, dx, dy};
  std::vector<Fit> of_frames;
  for (const auto& own : each) of_frames.push_back(own.value_or(Fit{}));
  std::erase_if(of_frames, [](const Fit& own) {
    return own[0].scale == 1 && own[0].offset == 0 && own[1].scale == 1 && own[1].offset == 0;
  });
  const std::string advice = corners ? advice_for(of_frames.empty() ? std::vector{*fit} : of_frames)
                                     : "Check the range, the size of a cell and the stride in the decoding.";
  std::vector<Correction> found = {
      {{CauseKind::scale_offset, "the test side has " + fit_text(*fit, all[0].second) + " for the reference's (x, y)",
        advice},
       fields,
       [=](Box& box, size_t frame) { undo(*fit, box, corners, edges[frame]); },
       1}};
  if (!corners) return found;
  found.push_back({{CauseKind::scale_offset, "each frame has a scale and an offset of its own, as " + example, advice},
                   fields,
                   [=](Box& box, size_t frame) { undo(each[frame].value_or(Fit{}), box, true, edges[frame]); },
                   static_cast<size_t>(std::ranges::count_if(each, [](const auto& one) { return one.has_value(); }))});
  return found;
}

}  // namespace twinrun
