#include "apps/box_results.h"

#include <cmath>

#include "core/fail.h"
#include "core/text.h"
#include "data/box_sets.h"
#include "detection/scenes.h"
#include "detection/verdict.h"
#include "formats/box_rows.h"
#include "formats/picture.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

constexpr std::array<std::array<Field, 2>, 2> corners_along = {{{Field::y1, Field::y2}, {Field::x1, Field::x2}}};
constexpr size_t most_drawn_frames = 4;

// Frames go by their files' stems, as in `boxes`, unless two inputs have one.
std::string frame_name(const std::string& input, const ProgramInputs& inputs) {
  const fs::path stem = fs::path(input).stem();
  return std::ranges::count(inputs.files, stem, &fs::path::stem) > 1 ? input : stem.string();
}

void add_result(BoxSet& set, const SampleResult& result, const std::string& frame, const BoxSource& source,
                const fs::path& file) {
  BoxLayout layout = box_layout(source.format, source.columns);
  layout.degrees = source.degrees;
  for (const NamedTensor& array : result.arrays) add_box_array(array.tensor, file, frame, layout, set);
  if (!result.coco.empty()) {
    const BoxSet found = read_boxes({result.coco});
    set.printing = found.printing;
    if (!frame.empty()) set.frames.push_back({frame});
    for (const BoxList& list : found.frames) {
      Boxes& boxes = (frame.empty() ? set.frames.emplace_back(list.name) : set.frames.back()).boxes;
      boxes.insert(boxes.end(), list.boxes.begin(), list.boxes.end());
    }
  } else if (result.arrays.empty()) {
    write_file(file, result.text);
    read_box_rows(file, frame, layout, set);
  }
}

BoxSet boxes_in(const ProgramResults& results, size_t side, const BoxTask& task) {
  const fs::path file = task.scratch / "result.txt";
  BoxSet set;
  for (const auto& [input, result] : results) {
    try {
      add_result(set, result, frame_name(input, task.inputs), side == 0 ? task.options.reference : task.options.test,
                 file);
    } catch (const Error& error) {
      std::string message = error.what();
      if (message.starts_with(file.native())) message = "line " + message.substr(file.native().size() + 1);
      fail_input("the result of {}{} is not boxes: {}. If it prints more than those, have it write them to {{output}}",
                 side == 0 ? "the reference" : "the app", input.empty() ? "" : " for " + input, message);
    }
  }
  for (BoxList& frame : set.frames) frame.name = fs::path(frame.name).filename();
  std::ranges::stable_sort(set.frames, natural_less, &BoxList::name);
  return set;
}

// From a picture's pixels to the network's input, along one axis.
struct AxisMap {
  double scale;
  double offset;
  double length;  // Of the picture.

  AxisMap(const PictureRecipe& recipe, size_t axis, bool is_in_shares)
      : scale(static_cast<double>(recipe.window.resized[axis]) / static_cast<double>(recipe.window.cut[axis])),
        offset(static_cast<double>(recipe.window.offset[axis]) -
               static_cast<double>(recipe.window.first[axis]) * scale),
        length(is_in_shares ? 1 : static_cast<double>(recipe.picture[axis])) {
    scale *= static_cast<double>(recipe.picture[axis]) / length;
  }

  bool operator==(const AxisMap&) const = default;

  double into(const AxisMap& other, double place) const {
    return (place * scale + offset - other.offset) / other.scale;
  }
};

// Moves the boxes of one frame to where the app would put them. Its own stay, since its NMS may depend on their place.
class FrameRefit {
 public:
  FrameRefit(const RecipePair& recipes, size_t host, bool is_in_shares)
      : hosts_{AxisMap(*recipes[host], 0, is_in_shares), AxisMap(*recipes[host], 1, is_in_shares)},
        guests_{AxisMap(*recipes[1 - host], 0, is_in_shares), AxisMap(*recipes[1 - host], 1, is_in_shares)},
        apps_(host == 1 ? hosts_ : guests_) {}

  void apply(const std::array<Boxes*, 2>& sides, const std::array<bool, 2>& is_refitted) const {
    if (hosts_ == guests_) return;
    for (size_t axis = 0; axis < 2; ++axis) {
      std::array<double, 2> kept = {-INFINITY, INFINITY};
      for (size_t side = 0; side < 2; ++side) {
        const AxisMap& own = is_refitted[side] ? hosts_[axis] : guests_[axis];
        if (is_clipped(*sides[side], axis, own.length))
          kept = {std::max(kept[0], own.into(apps_[axis], 0)), std::min(kept[1], own.into(apps_[axis], own.length))};
        for (Box& box : *sides[side]) {
          for (const Field field : corners_along[axis]) box.set(field, own.into(apps_[axis], box[field]));
        }
      }
      // What one program has clipped to its picture cannot be known, so it is clipped on both sides.
      for (Boxes* boxes : sides) {
        for (Box& box : *boxes) {
          for (const Field field : corners_along[axis])
            box.set(field, std::min(std::max(box[field], kept[0]), kept[1]));
        }
        if (std::isfinite(kept[0]))
          std::erase_if(*boxes, [&](const Box& box) {
            return (box[corners_along[axis][1]] - box[corners_along[axis][0]]) * apps_[axis].scale <=
                   policy::most_undoing_error;
          });
      }
    }
    for (Box& box : *sides[0]) snap(box, *sides[1]);
  }

 private:
  static bool is_clipped(const Boxes& boxes, size_t axis, double length) {
    const auto [low, high] = corners_along[axis];
    return std::ranges::all_of(boxes, [&](const Box& box) { return box[low] >= 0 && box[high] <= length; }) &&
           std::ranges::any_of(boxes, [&](const Box& box) {
             return box[low] == 0 || box[high] == length || (length > 1 && box[high] == length - 1);
           });
  }

  // Gives the box the corners of the nearest other, if those are as near as two ways to undo a letterbox leave them.
  void snap(Box& box, const Boxes& others) const {
    const auto distance = [&](const Box& other) {
      double largest = 0;
      for (size_t axis = 0; axis < 2; ++axis) {
        for (const Field field : corners_along[axis])
          largest = std::max(largest, std::abs(box[field] - other[field]) * apps_[axis].scale);
      }
      return largest;
    };
    const auto nearest = std::ranges::min_element(others, {}, [&](const Box& other) {
      return distance(other) + std::abs(box[Field::score] - other[Field::score]);
    });
    if (nearest == others.end() || distance(*nearest) > policy::most_undoing_error) return;
    for (const Field field : {Field::x1, Field::y1, Field::x2, Field::y2}) box.set(field, (*nearest)[field]);
  }

  std::array<AxisMap, 2> hosts_;
  std::array<AxisMap, 2> guests_;
  std::array<AxisMap, 2> apps_;
};

// Returns false if a frame's boxes cannot be moved.
bool refit_frames(std::array<BoxSet, 2>& sets, const BoxTask& task) {
  const bool is_in_shares = std::ranges::all_of(sets[0].frames, [](const BoxList& frame) {
    return std::ranges::all_of(frame.boxes, [](const Box& box) {
      return std::max(box[Field::x2], box[Field::y2]) < largest_normalized_coordinate;
    });
  });
  for (const fs::path& file : task.inputs.files) {
    std::array<Boxes*, 2> sides{};
    for (size_t side = 0; side < 2; ++side) {
      const std::string name = frame_name(file.filename(), task.inputs);
      const auto frame = std::ranges::find(sets[side].frames, name, &BoxList::name);
      sides[side] = &(frame == sets[side].frames.end() ? sets[side].frames.emplace_back(name) : *frame).boxes;
      if (!sides[side]->empty() && !sides[side]->front().has(Field::x1)) return false;
    }
    if (sides[0]->empty() && sides[1]->empty()) continue;
    const auto recipes = task.refit.recipes->find(file.filename());
    if (recipes == task.refit.recipes->end() || !recipes->second[0] || !recipes->second[1]) return false;
    FrameRefit(recipes->second, task.refit.host, is_in_shares).apply(sides, task.is_refitted);
  }
  return sets[0].frames.size() == task.inputs.files.size() && sets[1].frames.size() == task.inputs.files.size();
}

std::string boxes_clause(const BoxComparison& boxes) {
  const BoxCounts& totals = boxes.totals;
  const std::string all = counted(totals.matched + totals.missing, "box");
  if (boxes.verdict == Verdict::inconclusive) return "neither program finds a box";
  if (boxes.verdict == Verdict::match) return fmt::format("both find the same {}", counted(totals.matched, "box"));
  std::vector<std::string> parts;
  if (totals.missing > 0) parts.push_back(fmt::format("loses {} of {}", totals.missing, all));
  if (totals.extra > 0) parts.push_back(fmt::format("adds {}{}", totals.extra, parts.empty() ? " to " + all : ""));
  if (totals.moved > 0) parts.push_back(fmt::format("moves {}{}", totals.moved, parts.empty() ? " of " + all : ""));
  if (parts.empty()) return boxes.reason;
  const auto furthest = std::ranges::max_element(
      boxes.fields, {}, [](const FieldError& each) { return each.beyond_rounding > 0 ? each.max : 0; });
  if (totals.moved > 0 && parts.size() == 1 && furthest != boxes.fields.end())
    parts.back() += fmt::format(", by up to {:.2g} in {}", furthest->max, furthest->field);
  const std::string last = parts.back();
  parts.pop_back();
  return "the app " + (parts.empty() ? last : join(parts, ", ") + " and " + last);
}

// Each frame twice, once for each side, so that the boxes and their tags do not cover each other.
Gallery side_by_side(const Gallery& frames) {
  Gallery gallery{{"in both, the reference's", "in both, the app's", "only the reference's", "only the app's"}};
  for (const Scene& frame : std::span(frames.scenes).first(std::min(frames.scenes.size(), most_drawn_frames))) {
    for (size_t side = 0; side < 2; ++side) {
      Scene& scene = gallery.scenes.emplace_back(frame);
      scene.is_beside_last = side > 0;
      std::erase_if(scene.outlines, [&](const Outline& each) { return each.kind % 2 != side; });
      scene.caption = fmt::format("{}, {}", side == 0 ? "The reference" : "The app", scene.caption);
    }
  }
  return gallery;
}

}  // namespace

ResultDifference compare_box_results(const std::array<const ProgramResults*, 2>& results, const BoxTask& task) {
  std::array sets = {boxes_in(*results[0], task.sides[0], task), boxes_in(*results[1], task.sides[1], task)};
  if (task.refit.recipes != nullptr && !refit_frames(sets, task))
    return {Verdict::inconclusive,
            "the programs frame the picture otherwise, and the boxes of one cannot be moved into the other's frame"};
  const Matching matching = match_boxes(std::move(sets[0]), std::move(sets[1]), task.options);
  const auto boxes = std::make_shared<BoxComparison>(judge_boxes(matching));
  ResultDifference difference{boxes->verdict, boxes_clause(*boxes), boxes->causes, true, boxes};
  if (!task.draws) return difference;
  BoxesOptions drawing = task.options;
  const bool are_of_inputs = std::ranges::all_of(matching.frames, [&](const MatchedFrame& frame) {
    return std::ranges::any_of(task.inputs.files, [&](const fs::path& file) {
      return frame_name(file.filename(), task.inputs) == frame.name;
    });
  });
  if (are_of_inputs && is_picture(task.inputs.files.front()) && can_encode_pictures())
    drawing.images = task.inputs.path;
  difference.gallery = side_by_side(draw_worst_frames(matching, *boxes, drawing));
  return difference;
}

}  // namespace twinrun
