#include "twinrun/boxes.h"

#include <algorithm>

#include "core/fail.h"
#include "core/progress.h"
#include "data/box_sets.h"
#include "data/pillars.h"
#include "data/provenance.h"
#include "detection/pillar_caps.h"
#include "detection/scenes.h"
#include "detection/verdict.h"

namespace twinrun {
namespace {

// Whether the source is one file that holds one frame. Such a frame is named after its file, so two of them are
// compared whatever their names are.
bool is_one_frame(const BoxSource& source, const BoxSet& set) {
  return set.frames.size() == 1 && set.frames[0].name == source.path.stem() && !fs::is_directory(source.path);
}

}  // namespace

BoxesResult boxes(const BoxesOptions& options) {
  const PillarGrid& grid = options.pillars;
  const bool counts_pillars = grid.max_pillars || grid.max_points || !grid.size.empty();
  if (options.points.empty() && counts_pillars)
    fail_input("pillars are counted in point clouds: give those with --points");
  if (counts_pillars) check_grid(grid);
  for (const fs::path& path : {options.images, options.points}) {
    if (!path.empty() && !fs::exists(path))
      fail_input("cannot read {}: there is no such file or folder", path.string());
  }
  report_progress(options.settings.progress, "Reading");
  BoxSet reference = read_boxes(options.reference);
  BoxSet test = read_boxes(options.test);
  if (is_one_frame(options.reference, reference) && is_one_frame(options.test, test))
    test.frames[0].name = reference.frames[0].name;
  std::vector<std::string> notes = reference.notes;
  std::ranges::copy_if(test.notes, std::back_inserter(notes),
                       [&](const std::string& note) { return std::ranges::count(reference.notes, note) == 0; });
  const auto first_name = [](const BoxSet& set) { return set.frames.empty() ? "" : set.frames[0].name; };
  const std::array names = {first_name(reference), first_name(test)};

  report_progress(options.settings.progress, "Matching");
  const Matching matching = match_boxes(std::move(reference), std::move(test), options);
  const auto is_shared = [](const MatchedFrame& frame) { return frame.present[0] && frame.present[1]; };
  if (!names[0].empty() && !names[1].empty() && std::ranges::none_of(matching.frames, is_shared)) {
    fail_input(
        "the two sides have no frame in common: the reference's first is '{}', and the test side's '{}'. Frames "
        "go together by the names of their files",
        names[0], names[1]);
  }
  BoxesResult result{judge_boxes(matching), this_machine()};
  result.notes.insert(result.notes.end(), notes.begin(), notes.end());
  if (counts_pillars) check_pillar_caps(result, options);
  result.worst_frames = draw_worst_frames(matching, result, options);
  result.provenance.files = hash_files({options.reference.path, options.test.path});
  result.provenance.settings = {{"reference", options.reference.path},
                                {"test", options.test.path},
                                {"format", options.reference.format},
                                {"precision", std::string(to_string(options.precision))}};
  return result;
}

}  // namespace twinrun
