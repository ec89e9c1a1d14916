// One model on one back end, as far as it gets.
#pragma once

#include "store/cache.h"
#include "suite/manifest.h"

namespace twinrun {

// A model's files on this machine.
struct LocalModel {
  store::Stored model;
  store::Stored original;
  std::vector<fs::path> data_sets;
  std::optional<Failure> failure;
};

LocalModel fetch_files(const SuiteModel& model, const Settings& settings);

struct Attempt {
  const SuiteModel& model;
  const LocalModel& local;
  std::string spec;
  std::string reference;
  fs::path repro;  // With one, a mismatch is located.
  Settings settings;
};

// Runs one case. The suite job supplies this function, because it calls other jobs, which lie above this layer.
using RunAttempt = void (*)(const Attempt& attempt, SuiteCase& tested);

}  // namespace twinrun
