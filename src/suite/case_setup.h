// Everything that is needed to run one case of a suite, which is one model on one back end.
#pragma once

#include "suite/local_model.h"

namespace twinrun {

struct CaseSetup {
  const SuiteModel& model;
  const LocalModel& local;
  std::string spec;       // The back end under test.
  std::string reference;  // The reference's spec. If it is empty, the model's format decides.
  fs::path repro;         // If this is set, a mismatch is located and its reproducer is written here.
  Settings settings;
  fs::path fixed;  // If this is set, a model that mismatches is repaired into this file.
};
// Runs one case. The suite job supplies this function, because it calls other jobs, which lie above this layer.
using RunCase = void (*)(const CaseSetup& setup, SuiteCase& tested);

}  // namespace twinrun
