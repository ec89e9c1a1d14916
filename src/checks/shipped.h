// People ship a folder. Both networks get the reference's tokens, so what lies beside their weights is compared here.
#pragma once

#include <future>

#include "checks/comparison_run.h"
#include "checks/shipped/finding.h"

namespace twinrun {

// The checks for which both models bring files, and not the same ones.
std::vector<CheckKind> shipped_checks(const ModelOnBackend& reference, const ModelOnBackend& test);

// Those that are planned. All but `config` run no network, and so are made in the background, beside the other checks.
class ShippedChecks {
 public:
  // From here on, nothing else may use the pass's tokenizer.
  ShippedChecks(ComparisonRun& run, Pass& pass, const CompareOptions& options);

  // Also says which files the test side does not bring.
  void settle();

 private:
  ComparisonRun& run_;
  std::map<std::array<fs::path, 2>, ShippedPair> pairs_;  // The parts of one folder share its workers.
  std::map<CheckKind, ShippedPair*> pair_of_;
  std::vector<std::string> lacking_;
  std::map<CheckKind, std::shared_future<ShippedFinding>> findings_;
  std::future<void> work_;
};

}  // namespace twinrun
