// Measures what a repair costs in speed, beside the blunter cures.
#pragma once

#include "checks/comparison_run.h"
#include "twinrun/fix.h"

namespace twinrun::repair {

// The specs with which the run's back end gives the right answers from the unchanged model.
std::vector<std::string> curing_specs(const ComparisonRun& run, const std::string& spec);

// Times the faulty model of `run`, and each cure, in turns on one sample. What cannot be timed leaves a note.
void add_speeds(FixResult& result, const ComparisonRun& run, const std::string& spec, const Sample& sample,
                const Settings& settings);

}  // namespace twinrun::repair
