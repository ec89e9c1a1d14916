// Turns the results of a suite's cases into its verdict, merges shards, and compares a run with an earlier one.
#pragma once

#include "core/json.h"
#include "suite/expectations.h"

namespace twinrun {

// Sets the suite's verdict from the outcomes of its cases.
void conclude(SuiteResult& result);

// Rewrites the file of expectations to match this run, and then judges the cases against the new file.
void update_expectations(Expectations& expectations, SuiteResult& result);

// Merges the saved results of all shards of one run. Throws if a case is missing or a runtime's versions differ.
SuiteResult merge_suite(const std::vector<Json>& shards);

// How each case ended in an earlier run, as given with --baseline.
class SuiteBaseline {
 public:
  explicit SuiteBaseline(const fs::path& path);
  // Notes in `result` what has changed since the baseline. `models` must name every model of the suite, selected or
  // not, so that a model which was only left out is not reported as gone.
  void mark_changes(SuiteResult& result, const std::vector<std::string>& models) const;

 private:
  std::map<std::pair<std::string, std::string>, Ending> endings_;
};

}  // namespace twinrun
