// The fix job, which repairs an ONNX model and proves the repair. docs/fix.md describes it.
#pragma once

#include "twinrun/bench_result.h"
#include "twinrun/jobs.h"

namespace twinrun {

struct FixOptions {
  LocateOptions locate;
  std::filesystem::path output;
  bool bench = true;  // Whether to measure what the repairs cost in speed.
};

// One change to the test model.
struct Repair {
  // "keep_apart", "rewrite", "full_precision", "requantize", "range", "unsigned_weights", "restore" or "correction".
  std::string kind;
  std::vector<std::string> nodes;  // Those that were at fault, or else those that were changed or added.
  std::string detail;
  Diagram before;  // Only the HTML report uses these two.
  Diagram after;
};

// A fault that no change to the file was found to cure.
struct RemainingFault {
  std::vector<std::string> nodes;
  std::string detail;
  std::optional<Source> source;
};

// The speed of one cure on one back end.
struct CureSpeed {
  std::string backend;
  std::string cure;  // "repair", "setting" or "original".
  std::string detail;
  Estimate speed;  // Relative to the faulty model on that back end. Above 1 is faster.
};

struct FixResult {
  Verdict verdict = Verdict::match;  // The repaired model's.
  std::string output;                // Empty if nothing was written.
  std::vector<Repair> repairs;
  std::vector<RemainingFault> remaining;
  std::vector<std::string> settings;  // Back ends with a setting that cures the unchanged model.
  std::vector<CureSpeed> speeds;
  size_t new_samples = 0;              // Those of the proof that the search did not use.
  size_t other_sizes = 0;              // How many of those have another size on a dynamic axis.
  CompareResult before;                // What locate says of the test model.
  std::optional<CompareResult> after;  // What it says of the model with the repairs. Absent if there are none.
  std::vector<std::string> notes;
  Provenance provenance;
};

// Writes `output` only if the repaired model matches on every test side.
FixResult fix(const FixOptions& options);

Document describe(const FixResult& result);

}  // namespace twinrun
