// Fetches the files of a suite's model to this machine.
#pragma once

#include "store/cache.h"
#include "suite/manifest.h"

namespace twinrun {

// Where a model's files are on this machine, or why they could not be fetched.
struct LocalModel {
  store::Stored model;
  store::Stored original;
  std::vector<fs::path> data_sets;  // Its test_data_set folders.
  std::optional<Failure> failure;
};
// Errors are returned in `failure` rather than thrown, so that one missing model does not stop the suite.
LocalModel fetch_files(const SuiteModel& model, const Settings& settings, bool allow_code);

}  // namespace twinrun
