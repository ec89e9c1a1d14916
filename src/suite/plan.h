// Works out from the options which cases of a suite are to run.
#pragma once

#include "suite/expectations.h"
#include "suite/manifest.h"

namespace twinrun {

// One case, as indexes into the plan's models and back ends. `place` is its index among the cases of all shards.
struct PlannedCase {
  size_t model = 0;
  size_t backend = 0;
  size_t place = 0;
};

struct SuitePlan {
  Expectations expectations;
  std::vector<SuiteModel> models;  // The selected models, including those of other shards.
  std::vector<SuiteBackend> backends;
  std::string reference;
  std::vector<PlannedCase> cases;  // This shard's cases. Those of one model are adjacent.
  std::vector<std::string> all_models;
  size_t total_cases = 0;  // The number of cases in all shards together.
};

// Throws on a bad manifest or spec before anything is fetched or run.
SuitePlan plan_suite(const SuiteOptions& options);

}  // namespace twinrun
