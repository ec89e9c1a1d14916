#include "detection/corrections.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <set>

#include <fmt/format.h>

#include "core/text.h"
#include "detection/rescaling.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

using enum Field;
using std::numbers::pi;

void swap_fields(Box& box, Field a, Field b) {
  const double first = box[a];
  box.set(a, box[b]);
  box.set(b, first);
}

// A correction that is the same for every frame, and is fitted to nothing.
Correction fixed(ProvedCause cause, std::vector<Field> fields, const std::function<void(Box&)>& apply) {
  return {std::move(cause), std::move(fields), [apply](Box& box, size_t) { apply(box); }};
}

std::vector<Correction> for_corners() {
  const std::vector<Field> corners = {x1, y1, x2, y2};
  const auto reads_as = [&](std::string_view form, bool centred, bool undo) {
    return fixed({CauseKind::box_format,
                  fmt::format("{} holds {} where corners are read", undo ? "the reference" : "the test side", form),
                  "Convert one side, or give each side's columns."},
                 corners, [=](Box& box) {
                   for (const auto& [low, high] : {std::pair{x1, x2}, {y1, y2}}) {
                     const double size = undo ? box[high] - box[low] : box[high];
                     box.set(low, box[low] + (centred ? size / 2 : 0) * (undo ? 1 : -1));
                     box.set(high, undo ? size : box[low] + size);
                   }
                 });
  };
  return {fixed({CauseKind::xy_swapped, "x and y are swapped",
                 "One side writes y1 x1 y2 x2, as TensorFlow's detectors do."},
                corners, [](Box& box) { swap_fields(box, x1, y1), swap_fields(box, x2, y2); }),
          fixed({CauseKind::length_width_swapped, "width and height are swapped",
                 "Check the order of the sizes in the decoding."},
                corners,
                [](Box& box) {
                  const double shift = ((box[x2] - box[x1]) - (box[y2] - box[y1])) / 2;
                  for (const auto& [field, sign] : {std::pair{x1, 1}, {x2, -1}, {y1, -1}, {y2, 1}})
                    box.set(field, box[field] + sign * shift);
                }),
          reads_as("x, y, width, height", false, false),
          reads_as("x, y, width, height", false, true),
          reads_as("a centre and a size", true, false),
          reads_as("a centre and a size", true, true)};
}

std::vector<Correction> for_turned_boxes(const Matching& matching) {
  const Field across = matching.camera_axes ? z : y;
  const Field up = matching.camera_axes ? y : z;
  const auto turn = [](CauseKind kind, const char* evidence, const char* advice, double factor, double offset) {
    return fixed({kind, evidence, advice}, {yaw}, [=](Box& box) { box.set(yaw, box[yaw] * factor + offset); });
  };
  const char* convention = "The two sides measure yaw by different conventions; convert one.";
  std::vector<Correction> found = {
      fixed({CauseKind::xy_swapped, fmt::format("x and {} are swapped", to_string(across)),
             "Check the order of the axes, and of the grid's width and height."},
            {x, across}, [=](Box& box) { swap_fields(box, x, across); }),
      fixed({CauseKind::length_width_swapped, "length and width are swapped",
             "The length along the heading, dx, comes first; CUDA-PointPillars calls it w."},
            {dx, dy}, [](Box& box) { swap_fields(box, dx, dy); }),
      turn(CauseKind::yaw_units, "the test side's yaw is in degrees, and the reference's in radians",
           "Convert it, or give --degrees test.", pi / 180, 0),
      turn(CauseKind::yaw_units, "the reference's yaw is in degrees, and the test side's in radians",
           "Convert it, or give --degrees ref.", 180 / pi, 0),
      turn(CauseKind::heading_flipped, "the heading is turned by pi", "Check the direction classifier and its offset.",
           1, pi),
      turn(CauseKind::yaw_convention, "yaw has the other sign", convention, -1, 0),
      turn(CauseKind::yaw_convention, "yaw is larger by pi/2", convention, 1, -pi / 2),
      turn(CauseKind::yaw_convention, "yaw is smaller by pi/2", convention, 1, pi / 2),
      turn(CauseKind::yaw_convention, "yaw is -yaw - pi/2, as between the camera's and the lidar's axes", convention,
           -1, -pi / 2),
      turn(CauseKind::yaw_convention, "yaw is pi/2 - yaw: it is measured from the other axis", convention, -1, pi / 2)};
  for (const double sign : {1.0, -1.0}) {
    if (matching.view != View::volume) break;
    const bool at_bottom = (sign > 0) != matching.camera_axes;
    found.push_back(fixed({CauseKind::z_origin,
                           fmt::format("{} is that of the box's {} on the test side, and of its {} on the reference",
                                       to_string(up), at_bottom ? "bottom" : "centre", at_bottom ? "centre" : "bottom"),
                           "Shift one side by half the height."},
                          {up}, [=](Box& box) { box.set(up, box[up] + sign * box[dz] / 2); }));
  }
  return found;
}

std::vector<Correction> for_scores() {
  const auto undone_by = [](const char* evidence, double (*function)(double)) {
    Correction correction = fixed(
        {CauseKind::activation, evidence, "Apply the sigmoid once, in the model or after it."}, {score}, [=](Box& box) {
          if (box.has(score) && std::isfinite(function(box[score]))) box.set(score, function(box[score]));
        });
    correction.must_be_close = true;
    return correction;
  };
  return {undone_by("the test side's scores lack a sigmoid", [](double logit) { return 1 / (1 + std::exp(-logit)); }),
          undone_by("the test side's scores have gone through one sigmoid too many",
                    [](double share) { return std::log(share / (1 - share)); })};
}

// Maps each class of the test side to the reference's class that is most often in the same place.
std::optional<Correction> relabelling(const Matching& matching, const std::vector<MatchedFrame>& frames) {
  std::map<std::string, std::map<std::string, size_t>> votes;
  for (const MatchedFrame& frame : frames) {
    for (const auto& [i, j] : pairs_by_place(matching, frame.boxes[0], frame.boxes[1]))
      ++votes[frame.boxes[1][j].label][frame.boxes[0][i].label];
  }
  std::map<std::string, std::string> names;
  std::set<std::string> targets;
  std::set<std::optional<int64_t>> offsets;
  std::vector<std::string> changes;
  for (const auto& [label, counts] : votes) {
    const std::string& target = names[label] =
        std::ranges::max_element(counts, {}, [](const auto& each) { return each.second; })->first;
    targets.insert(target);
    const auto reference_id = parse_integer(target);
    const auto test_id = parse_integer(label);
    // Huge ids are left out, so that the subtraction cannot overflow.
    const bool are_ids =
        reference_id && test_id && std::abs(*reference_id / 2) < INT32_MAX && std::abs(*test_id / 2) < INT32_MAX;
    offsets.insert(are_ids ? std::optional(*test_id - *reference_id) : std::nullopt);
    if (label != target) changes.push_back(fmt::format("{} as {}", target, label));
  }
  if (changes.empty() || targets.size() < names.size()) return std::nullopt;
  const auto apply = [names](Box& box, size_t) {
    box.label = names.contains(box.label) ? names.at(box.label) : box.label;
  };
  if (const auto offset = *offsets.begin(); offset && offsets.size() == 1) {
    return Correction{{CauseKind::class_offset, fmt::format("the test side's class ids are off by {:+}", *offset),
                       "One side may count a background class."},
                      {},
                      apply,
                      1};
  }
  return Correction{
      {CauseKind::class_names, "the test side has other ids or names for the classes: " + quoted_list(changes),
       "Use one list of classes on both sides."},
      {},
      apply,
      names.size()};
}

}  // namespace

std::vector<BoxPair> pairs_by_place(const Matching& matching, const Boxes& reference, const Boxes& test) {
  return best_pairs(matching, reference, test, 0, [&](const Box& a, const Box& b) -> std::optional<double> {
    const Solid flat = matching.flat(a);
    const double reach =
        std::max({std::abs(flat.dx), std::abs(flat.dy), policy::smallest_box_length}) * policy::same_place_share;
    const double distance = centre_distance(flat, matching.flat(b));
    return distance <= reach ? std::optional(1 - distance / reach / 2) : std::nullopt;
  });
}

std::vector<Correction> corrections_for(const Matching& matching, const std::vector<MatchedFrame>& frames) {
  std::vector<Correction> found = matching.view == View::picture ? for_corners() : for_turned_boxes(matching);
  std::ranges::move(for_scores(), std::back_inserter(found));
  if (auto correction = relabelling(matching, frames)) found.push_back(std::move(*correction));
  std::ranges::move(rescalings(matching, frames), std::back_inserter(found));
  return found;
}

}  // namespace twinrun
