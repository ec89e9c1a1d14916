// From the options to the cases that are to run.
#pragma once

#include "suite/expectations.h"
#include "suite/manifest.h"

namespace twinrun {

struct PlannedCase {
  size_t model = 0;
  size_t backend = 0;
  size_t place = 0;
};

struct SuitePlan {
  Expectations expectations;
  std::vector<SuiteModel> models;  // The chosen ones, of all shards.
  std::vector<SuiteBackend> backends;
  std::string reference;
  std::vector<PlannedCase> cases;  // This shard's, with those of one model in a row.
  std::vector<std::string> all_models;
  size_t total_cases = 0;  // The cases of all shards.
};

// Throws on a bad manifest or spec before anything is fetched or run.
SuitePlan plan_suite(const SuiteOptions& options);

}  // namespace twinrun
