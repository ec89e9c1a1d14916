#include "detection/pillar_caps.h"

#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "core/parallel.h"
#include "core/text.h"
#include "data/pillars.h"
#include "verdict/causes.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

bool differs(const BoxCounts& counts) { return counts.missing + counts.extra > counts.borderline || counts.moved > 0; }

double log_choose(size_t n, size_t k) {
  double sum = 0;
  for (size_t i = 0; i < k; ++i) sum += std::log(static_cast<double>(n - i) / static_cast<double>(i + 1));
  return sum;
}

// The frames on one side of a cap, and how many of them have boxes that differ.
struct FrameCounts {
  size_t frames = 0;
  size_t differing = 0;
};

// Fisher's exact test: the chance that at least this many of the differing frames would be over the cap, if the cap had
// no effect.
double chance_of(const FrameCounts& over, const FrameCounts& within) {
  const size_t differing = over.differing + within.differing;
  double chance = 0;
  for (size_t k = over.differing; k <= std::min(over.frames, differing); ++k)
    chance += std::exp(log_choose(over.frames, k) + log_choose(within.frames, differing - k) -
                       log_choose(over.frames + within.frames, differing));
  return chance;
}

void test_cap(BoxComparison& result, CauseKind kind, const std::string& cap,
              const std::function<bool(const CloudCounts&)>& exceeds) {
  FrameCounts over;
  FrameCounts within;
  for (const BoxFrame& frame : result.frames) {
    if (frame.counts.matched + frame.counts.missing + frame.counts.extra == 0 || !frame.only_on.empty()) continue;
    FrameCounts& split = exceeds(*frame.cloud) ? over : within;
    ++split.frames;
    split.differing += differs(frame.counts) ? 1 : 0;
  }
  const std::string counts =
      fmt::format("boxes differ in {} of the {} that exceed {}, and in {} of the {} that do not", over.differing,
                  counted(over.frames, "frame"), cap, within.differing, within.frames);
  // A cap cannot touch a frame that is within it, so those frames must differ far less often.
  const bool correlates =
      over.differing > 0 && within.frames > 0 &&
      within.differing * over.frames * policy::over_cap_loss_factor <= over.differing * within.frames;
  if (over.frames == 0) {
    result.notes.push_back(fmt::format("No cloud exceeds {}, so that is not a cause.", cap));
  } else if (over.differing + within.differing == 0) {
    result.notes.push_back(fmt::format("{} exceed {}, and no box differs.", counted(over.frames, "cloud"), cap));
  } else if (within.frames == 0) {
    result.notes.push_back(
        fmt::format("Every cloud exceeds {}, so it may be the cause; without a frame within it, that is not proved. "
                    "Raise the cap and run again.",
                    cap));
  } else if (correlates && chance_of(over, within) <= policy::cap_losses_by_chance + policy::arithmetic_slack) {
    result.causes.insert(result.causes.begin(),
                         to_result({kind, "the losses go with the cap: " + counts,
                                    "Export and deploy with the cap that the model was evaluated with."}));
  } else {
    result.notes.push_back(
        correlates ? fmt::format("The losses go with the cap, in too few frames to rule out chance: {}.", counts)
                   : fmt::format("The losses do not go with the cap: {}.", counts));
  }
}

}  // namespace

void check_pillar_caps(BoxComparison& result, const BoxesOptions& options) {
  const PillarGrid& grid = options.pillars;
  const bool one_cloud = !fs::is_directory(options.points);
  if (one_cloud && result.frames.size() != 1)
    fail_input("--points is {}; for {} it takes a folder with a cloud for each", options.points.string(),
               counted(result.frames.size(), "frame"));
  parallel_for(result.frames.size(), [&](size_t i) {
    const Tensor cloud =
        read_cloud(one_cloud ? options.points : cloud_of(options.points, result.frames[i].name), grid.point_fields);
    const std::vector<Pillar> pillars = pillars_of(cloud, grid);
    const auto is_overfull = [&](const Pillar& pillar) {
      return pillar.points.size() > grid.max_points.value_or(SIZE_MAX);
    };
    result.frames[i].cloud = {static_cast<size_t>(cloud.shape()[0]), pillars.size(),
                              static_cast<size_t>(std::ranges::count_if(pillars, is_overfull))};
  });
  if (grid.max_points) {
    test_cap(result, CauseKind::point_cap, fmt::format("the cap of {} points in a pillar", *grid.max_points),
             [](const CloudCounts& cloud) { return cloud.overfull_pillars > 0; });
  }
  if (grid.max_pillars) {
    test_cap(result, CauseKind::pillar_cap, fmt::format("the cap of {} pillars", *grid.max_pillars),
             [&](const CloudCounts& cloud) { return cloud.pillars > *grid.max_pillars; });
  }
}

}  // namespace twinrun
