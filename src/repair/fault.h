// A fault that a comparison has found, with the changes to the test model that may cure it.
#pragma once

#include <functional>

#include "graph/editing/draft.h"
#include "twinrun/result.h"

namespace twinrun::repair {

// docs/fix.md describes each.
enum class RepairKind { keep_apart, rewrite, full_precision, requantize, range, unsigned_weights, restore, correction };

// The name in results.
inline std::string to_string(RepairKind kind) {
  constexpr std::array names = {"keep_apart", "rewrite",          "full_precision", "requantize",
                                "range",      "unsigned_weights", "restore",        "correction"};
  return names.at(static_cast<size_t>(kind));
}

struct Change {
  RepairKind kind;
  std::string detail;
};

// Makes one change to a draft of the test model. If it gives nothing, it does not apply, and the draft is dropped.
using Candidate = std::function<std::optional<Change>(graph::Draft&)>;
using Candidates = std::vector<Candidate>;

enum class FaultPlace {
  model,   // Some nodes compute something else than the reference does.
  kernel,  // A runtime gets some nodes wrong.
  fusion,  // It does so only when it fuses them.
  whole,   // A cause that is laid on no node.
};

struct Fault {
  FaultPlace place = FaultPlace::model;
  size_t side = 0;                 // The index of the comparison that found it.
  std::vector<std::string> nodes;  // Empty for a cause.
  std::string key;                 // What tells one cause from another.
  std::string detail;
  std::optional<Source> source;
  Candidates candidates;  // The smallest change first.
};

}  // namespace twinrun::repair
