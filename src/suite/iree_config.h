// Reads a configuration file of iree-test-suites, for its model tests or its operator tests.
#pragma once

#include "suite/expectations.h"
#include "suite/manifest.h"

namespace twinrun {

struct IreeConfig {
  SuiteBackend backend;
  ImportedExpectations expectations;
};

IreeConfig read_iree_config(const fs::path& path);

}  // namespace twinrun
