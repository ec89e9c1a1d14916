#include "detection/scenes.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/fail.h"
#include "core/text.h"
#include "core/text_file.h"
#include "data/pillars.h"
#include "formats/picture.h"
#include "formats/pixels.h"

namespace twinrun {
namespace {

constexpr size_t most_frames = 8;
constexpr size_t most_outlines = 400;
constexpr int64_t longest_side = 720;
// The margin around the boxes, and the least width of the window's shorter side, as shares of its longer side.
constexpr double window_margin_share = 0.06;
constexpr double narrowest_window_share = 0.6;
constexpr uint8_t background_grey = 20;
constexpr uint8_t point_grey = 170;

// A window around all outlines, with a margin. It is widened if it would be a thin strip.
Footprint bounds_of(const std::vector<Outline>& outlines) {
  Footprint all{INFINITY, INFINITY, -INFINITY, -INFINITY};
  for (const Outline& outline : outlines) {
    for (size_t i = 0; i < outline.corners.size(); i += 2) {
      const double x = outline.corners[i];
      const double y = outline.corners[i + 1];
      all = {std::min(all.x1, x), std::min(all.y1, y), std::max(all.x2, x), std::max(all.y2, y)};
    }
  }
  const double span = std::max({all.x2 - all.x1, all.y2 - all.y1, 1e-6});
  const auto margin = [&](double side) {
    return window_margin_share * span + std::max(0.0, narrowest_window_share * span - side) / 2;
  };
  const double across = margin(all.x2 - all.x1);
  const double down = margin(all.y2 - all.y1);
  return {all.x1 - across, all.y1 - down, all.x2 + across, all.y2 + down};
}

// Maps the outlines from the coordinates of `window` to the scene's pixels. A window with y1 above y2 flips them.
void place(Scene& scene, const Footprint& window) {
  for (Outline& outline : scene.outlines) {
    for (size_t i = 0; i < outline.corners.size(); i += 2) {
      outline.corners[i] = (outline.corners[i] - window.x1) / (window.x2 - window.x1) * scene.size[0];
      outline.corners[i + 1] = (outline.corners[i + 1] - window.y1) / (window.y2 - window.y1) * scene.size[1];
    }
  }
}

std::string cloud_from_above(const Tensor& cloud, const Footprint& window, const std::array<double, 2>& size) {
  const auto width = static_cast<int64_t>(size[0]);
  Tensor pixels = Tensor::empty(DType::uint8, {static_cast<int64_t>(size[1]), width, 1});
  const auto grey = pixels.mutable_values<uint8_t>();
  std::ranges::fill(grey, background_grey);
  const auto points = cloud.values<float>();
  for (size_t i = 0; i < points.size(); i += static_cast<size_t>(cloud.shape()[1])) {
    const double x = (points[i] - window.x1) / (window.x2 - window.x1) * size[0];
    const double y = (points[i + 1] - window.y1) / (window.y2 - window.y1) * size[1];
    if (x >= 0 && x < size[0] && y >= 0 && y < size[1])
      grey[static_cast<size_t>(static_cast<int64_t>(y) * width + static_cast<int64_t>(x))] = point_grey;
  }
  return scene_of(pixels, longest_side).picture;
}

// COCO names a picture by its id, with zeros in front. eval --out puts the sample's number before its name.
fs::path picture_of(const fs::path& pictures, const std::vector<fs::path>& files, const std::string& frame) {
  if (!fs::is_directory(pictures)) return pictures;
  auto found = std::ranges::find_if(files, [&](const fs::path& file) {
    return file.stem() == frame || file.filename() == frame ||
           (parse_integer(frame) && parse_integer(file.stem().native()) == parse_integer(frame));
  });
  if (const size_t end = frame.find('_');
      found == files.end() && end != frame.npos && parse_integer(frame.substr(0, end)))
    found = std::ranges::find(files, frame.substr(end + 1), [](const fs::path& file) { return file.stem().string(); });
  if (found == files.end())
    fail_input("--images {} has no picture of the frame '{}'. Name each after its frame", pictures.string(), frame);
  return *found;
}

Scene draw(const Matching& matching, const MatchedFrame& frame, const BoxesOptions& options,
           const std::vector<fs::path>& pictures) {
  const Boxes& some = frame.boxes[frame.boxes[0].empty() ? 1 : 0];
  const bool has_corners = some.front().has(Field::x1);
  // Rotated boxes that have no z coordinate can be drawn on a picture too.
  if (!options.images.empty() && (has_corners || !some.front().has(Field::z)))
    return on_picture(outlines_of(frame, has_corners ? View::picture : View::bev, false),
                      decode_picture(picture_of(options.images, pictures, frame.name), Colors::bgr), longest_side);
  const View view = std::min(matching.view, View::bev);
  Scene scene{.outlines = outlines_of(frame, view, matching.camera_axes)};
  Footprint window = bounds_of(scene.outlines);
  const double scale = longest_side / std::max(window.x2 - window.x1, window.y2 - window.y1);
  if (scene.outlines.empty() || !std::isnormal(scale)) return {};
  scene.size = {std::ceil((window.x2 - window.x1) * scale), std::ceil((window.y2 - window.y1) * scale)};
  if (view == View::bev) {
    scene.caption = fmt::format(". From above, {:.3g} wide", window.x2 - window.x1);
    std::swap(window.y1, window.y2);
  }
  place(scene, window);
  if (view == View::bev && !options.points.empty() && !matching.camera_axes && can_encode_pictures()) {
    const fs::path file = fs::is_directory(options.points) ? cloud_of(options.points, frame.name) : options.points;
    scene.picture = cloud_from_above(read_cloud(file, options.pillars.point_fields), window, scene.size);
  }
  return scene;
}

}  // namespace

std::vector<Outline> outlines_of(const MatchedFrame& frame, View view, bool camera_axes, double least_score) {
  std::vector<Outline> outlines;
  for (size_t side = 0; side < 2; ++side) {
    for (size_t i = 0; i < frame.boxes[side].size(); ++i) {
      const Box& box = frame.boxes[side][i];
      const Solid solid = solid_of(box, view, camera_axes);
      if (!std::isfinite(solid.x + solid.y + solid.dx + solid.dy + solid.yaw) ||
          (box.has(Field::score) && box[Field::score] < least_score))
        continue;
      Outline& outline = outlines.emplace_back(side + (std::ranges::count(frame.unmatched[side], i) > 0 ? 2 : 0));
      outline.label = fmt::format("line {}{}{}", box.line, box.label.empty() ? "" : ", class " + box.label,
                                  box.has(Field::score) ? fmt::format(", score {:.3g}", box[Field::score]) : "");
      outline.tag = trimmed(box.label + (box.has(Field::score) ? fmt::format(" {:.2f}", box[Field::score]) : ""));
      for (const auto& [along, across] : {std::pair{0.5, 0.5}, {0.5, -0.5}, {-0.5, -0.5}, {-0.5, 0.5}}) {
        const double x = solid.x + along * solid.dx * std::cos(solid.yaw) - across * solid.dy * std::sin(solid.yaw);
        const double y = solid.y + along * solid.dx * std::sin(solid.yaw) + across * solid.dy * std::cos(solid.yaw);
        outline.corners.insert(outline.corners.end(), {x, y});
      }
    }
  }
  std::ranges::stable_sort(outlines, {}, &Outline::kind);
  if (outlines.size() > most_outlines) outlines.erase(outlines.begin(), outlines.end() - most_outlines);
  return outlines;
}

Scene on_picture(std::vector<Outline> outlines, const Tensor& pixels, int64_t longest) {
  Scene scene = scene_of(pixels, longest);
  scene.outlines = std::move(outlines);
  const bool in_shares = std::ranges::all_of(scene.outlines, [](const Outline& each) {
    return std::ranges::max(each.corners) < largest_normalized_coordinate;
  });
  place(scene, in_shares
                   ? Footprint{0, 0, 1, 1}
                   : Footprint{0, 0, static_cast<double>(pixels.shape()[1]), static_cast<double>(pixels.shape()[0])});
  return scene;
}

Gallery draw_worst_frames(const Matching& matching, const BoxComparison& result, const BoxesOptions& options,
                          const std::function<Tensor(const std::string&)>& pixels_of) {
  std::vector<size_t> order(result.frames.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return result.frames[i].counts.severity(); });
  const std::vector<fs::path> pictures =
      fs::is_directory(options.images) ? files_in(options.images, picture_extensions()) : std::vector<fs::path>();
  Gallery gallery{.legend = {"reference", "test", "missing", "extra"}};
  for (const size_t i : order) {
    const BoxCounts& counts = result.frames[i].counts;
    if (counts.matched + counts.missing + counts.extra == 0) continue;
    const MatchedFrame& frame = matching.frames[i];
    Scene scene = pixels_of && can_encode_pictures()
                      ? on_picture(outlines_of(frame, View::picture, false), pixels_of(frame.name), longest_side)
                      : draw(matching, frame, options, pictures);
    scene.caption.insert(0, fmt::format("{}: {} matched, {} missing, {} extra", result.frames[i].name, counts.matched,
                                        counts.missing, counts.extra));
    if (!scene.outlines.empty()) gallery.scenes.push_back(std::move(scene));
    if (gallery.scenes.size() == most_frames) break;
  }
  return gallery;
}

}  // namespace twinrun
