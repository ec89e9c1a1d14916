// What suite returns. Each field has the same name in the JSON; docs/results.md describes them.
#pragma once

#include "twinrun/document.h"

namespace twinrun {

// The stage that a case reached, and how it ended there.
struct Ending {
  std::string stage;  // "fetch", "import", "compile", "run" or "compare"; empty if it was never started.
  // "passed"; "mismatch", "inconclusive", "error", "unsupported", "crash", "timeout", "memory", "absent" or
  // "no_reference"; or, for a case that is skipped, "twinrun_unsupported" or "skipped".
  std::string how;

  bool operator==(const Ending&) const = default;
};

// One model on one back end.
struct SuiteCase {
  std::string model;
  std::string backend;
  size_t place = 0;     // The case's index among the cases of all shards.
  std::string outcome;  // "passed", "failed", "xfailed", "xpassed" or "skipped"; empty in a listing.
  Ending ending;
  std::string message;
  std::string log;
  std::string expected;  // The failure that was expected, and its reason.
  std::string version;   // The runtime's version, if the case got far enough to learn it.
  std::vector<std::string> tags;
  std::vector<Culprit> culprits;  // The JSON keeps only their kind, nodes, descriptions, detail and reproducer.
  std::optional<Ending> before;   // How the case ended in the baseline.
  std::string change;             // Since the baseline: empty, "new", "broke", "fixed" or "changed".
  double seconds = 0;
};

struct SuiteTotals {
  size_t passed = 0;
  size_t failed = 0;
  size_t xfailed = 0;
  size_t xpassed = 0;
  size_t skipped = 0;
  size_t twinrun_unsupported = 0;  // These are also counted in `skipped`.
};

struct SuiteResult {
  std::string suite;
  std::optional<Verdict> verdict;  // Absent in a listing.
  std::vector<std::string> backends;
  std::vector<SuiteCase> cases;
  std::vector<std::string> gone;  // Cases of the baseline that the suite no longer has.
  std::optional<Shard> shard;
  size_t resumed = 0;
  double seconds = 0;
  std::vector<std::string> notes;
  Provenance provenance;
};

SuiteTotals totals_of(const std::vector<SuiteCase>& cases);

Document describe(const SuiteResult& result);

}  // namespace twinrun
