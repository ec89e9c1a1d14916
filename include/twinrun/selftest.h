// The selftest job, which checks that back ends do on this machine what twinrun needs of them. Each field of its result
// has the same name in the JSON; docs/results.md describes them.
#pragma once

#include "twinrun/document.h"
#include "twinrun/jobs.h"

namespace twinrun {

struct SelftestOptions {
  std::vector<std::string> backends;  // Specs. If there are none, every runtime that is installed is checked.
  Settings settings;
};

struct SelftestCase {
  std::string name;
  std::string outcome;  // "passed", "wrong", "error" or "unsupported".
  std::string detail;   // What came and what was expected, or why the case could not run.
  std::optional<Failure> error;
  double seconds = 0;
};

struct BackendSelftest {
  BackendReport backend;
  Verdict verdict = Verdict::match;
  std::vector<SelftestCase> cases;
};

struct SelftestResult {
  Verdict verdict = Verdict::inconclusive;  // The worst of the results. It stays so if there is none.
  std::vector<BackendSelftest> results;
  std::vector<std::string> notes;
  Provenance provenance;
};

// A back end that fails, or is absent, gets the verdict `error`, and the others are still checked.
SelftestResult selftest(const SelftestOptions& options = {});

Document describe(const SelftestResult& result);

}  // namespace twinrun
