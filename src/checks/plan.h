// Lists the checks that a pair needs, before anything runs.
#pragma once

#include <functional>

#include "checks/outcome.h"
#include "passes/pass_kind.h"
#include "verdict/check_kind.h"

namespace twinrun {

// All that decides which checks a pair needs.
struct PairFacts {
  PassKind pass = PassKind::samples;
  Precision precision = Precision::fp32;  // That of the test side as configured.
  bool is_lowered = false;                // Its runtime has lowered that by itself, or it has a second, finer run.
  bool is_waived = false;                 // By --quick, or by a tolerance for the whole model.
  bool has_export = false;  // Both models are ONNX, and the reference's back end takes the test model too.
  bool has_fp32_outputs = false;
  bool has_seeded_calls = false;  // The inputs are seeded, and each call shows all that it reads.
  bool is_classical = false;
  bool has_raw_head = false;  // Its metadata says how to decode boxes.
  bool reads_cache = false;   // A test side with a cache runs for two steps or more.
  bool takes_padding = false;
  bool tries_other_shapes = false;
  bool has_dumps = false;
  bool shows_weights = false;      // The sides have two models, and the weights of both can be read.
  std::vector<CheckKind> shipped;  // The checks of what lies beside the weights.
};

// Every check starts as not run, and none can be taken off. So one that is forgotten makes the verdict inconclusive.
class CheckPlan {
 public:
  struct Entry {
    CheckKind kind;
    CheckOutcome outcome;
    bool is_proof = false;  // Below fp32 a match needs one of two proofs.
    bool is_settled = false;
  };

  // Whether the check is planned, and has no outcome yet.
  bool is_open(CheckKind kind) const;
  // Runs the check if it is open, and keeps its outcome. Whatever it throws becomes that outcome.
  void settle(CheckKind kind, const std::function<CheckOutcome()>& check);
  // Null if the check is not planned.
  const CheckOutcome* outcome_of(CheckKind kind) const;
  template <typename Outcome>
  bool has_ended_as(CheckKind kind) const {
    return std::get_if<Outcome>(outcome_of(kind)) != nullptr;
  }
  bool has_failed() const;
  const std::vector<Entry>& entries() const { return entries_; }

 private:
  friend CheckPlan plan(const PairFacts& facts);
  CheckPlan() = default;

  std::vector<Entry> entries_;
  bool is_waived_ = false;
};

CheckPlan plan(const PairFacts& facts);

// The outcome of a check whose runtime has failed.
Unanswered broken_by(const Failure& failure);

}  // namespace twinrun
