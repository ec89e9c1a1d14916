// Plans the checks of each pair, runs them on a pass, and concludes. Every job that gives a verdict starts here.
#pragma once

#include "checks/comparison_run.h"
#include "runtime/remote.h"

namespace twinrun {

// What a job knows about its comparison, beyond the user's options.
struct Purpose {
  bool are_seeded = false;    // The options' samples were drawn at random, and so may leave a calibrated range.
  bool covers_files = false;  // The question is about all that ships, and not only the network.
};

// The models stay loaded, for the search for causes.
ComparisonSet compare_sides(const CompareOptions& options, Purpose purpose = {});
// The same for these sides. `samples` stand in for the inputs that the options describe.
ComparisonSet compare_sides(const Sides& sides, const CompareOptions& options, const std::optional<Samples>& samples);
ComparisonSet compare_saved(const DiffOptions& options);

// How a test side of the set fares against a plain conversion, whether or not its verdict needed that. Nothing at fp32,
// for one model on two runtimes, or where that cannot be measured. The models must still be loaded.
std::optional<Yardstick::Reading> read_yardstick(ComparisonSet& set, ComparisonRun& run);

// check_disk_held(), and check_host_held() for both sides of each comparison that has an answer.
void check_machines_held(const ComparisonSet& set, Deadline start);

}  // namespace twinrun
