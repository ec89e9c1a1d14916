// The bisect job, which finds the release of a runtime at which the verdict changes. docs/locate.md describes it.
#pragma once

#include "twinrun/document.h"
#include "twinrun/jobs.h"

namespace twinrun {

struct BisectOptions {
  LocateOptions locate;  // With one test side at most, whose releases are tried.
  std::string from;      // If empty, the oldest release that pip has.
  std::string to;        // If empty, the newest.
};

struct TriedRelease {
  std::string version;
  Verdict verdict = Verdict::error;  // One that is no match and no mismatch was passed over.
  std::string reason;
  std::optional<double> error;  // The largest relative L2 error of an output.
};

// Two releases with opposite verdicts. All between them were passed over.
struct ReleaseChange {
  std::string before;
  std::string after;
  std::vector<std::string> skipped;
};

struct BisectResult {
  Verdict verdict = Verdict::inconclusive;  // A mismatch if any release has one.
  std::string backend;
  size_t candidates = 0;               // The releases from `from` to `to`.
  std::vector<TriedRelease> releases;  // Oldest first.
  std::optional<ReleaseChange> change;
  std::optional<CompareResult> located;  // What locate says of the change.
  std::vector<std::string> notes;
  Provenance provenance;
};

BisectResult bisect(const BisectOptions& options);

Document describe(const BisectResult& result);

}  // namespace twinrun
