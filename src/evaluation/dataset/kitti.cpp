#include "evaluation/dataset/kitti.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/fail.h"
#include "core/parallel.h"
#include "core/text_file.h"
#include "formats/box_rows.h"

namespace twinrun {
namespace {

fs::path label_folder(const fs::path& folder) { return fs::is_directory(folder / "data") ? folder / "data" : folder; }

}  // namespace

std::vector<std::string> kitti_frames(const fs::path& folder) {
  std::vector<std::string> frames;
  for (const fs::path& file : files_in(label_folder(folder), {".txt"})) frames.push_back(file.stem());
  if (frames.empty())
    fail_input("{} holds no .txt file; a folder with KITTI's file for each frame was expected", folder.string());
  return frames;
}

std::vector<std::string> read_split(const fs::path& path) {
  std::vector<std::string> frames;
  std::set<std::string> seen;
  for (const auto& [number, text] : read_lines(path)) {
    if (text.starts_with('#')) continue;
    frames.emplace_back(trimmed(text));
    if (!seen.insert(frames.back()).second)
      fail_input("{}:{}: the frame {} is listed twice", path.string(), number, frames.back());
  }
  if (frames.empty()) fail_input("{} lists no frame; one name on each line was expected", path.string());
  return frames;
}

std::vector<BoxList> read_kitti(const fs::path& folder, const std::vector<std::string>& frames, bool are_detections) {
  const fs::path files = label_folder(folder);
  const BoxLayout layout = box_layout("kitti", {});
  std::vector<BoxList> lists(frames.size());
  parallel_for(frames.size(), [&](size_t i) {
    const fs::path file = files / (frames[i] + ".txt");
    lists[i].name = frames[i];
    if (!fs::exists(file) && are_detections) return;
    if (!fs::exists(file)) fail_input("frame {} has no labels: there is no {}", frames[i], file.string());
    BoxSet set;
    read_box_rows(file, frames[i], layout, set);
    lists[i] = std::move(set.frames.at(0));
    for (const Box& box : lists[i].boxes) {
      if (are_detections && !box.has(Field::score))
        fail_input(
            "{}:{}: the row has no score, which a detection needs as its 16th value. The labels come first, then the "
            "predictions",
            file.string(), box.line);
      if (!std::ranges::all_of(predicted_fields, [&](Field field) { return std::isfinite(box[field]); }))
        fail_input("{}:{}: the row holds NaN or infinity, which cannot be scored", file.string(), box.line);
    }
  });
  return lists;
}

}  // namespace twinrun
