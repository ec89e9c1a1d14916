// The configuration files of iree-test-suites, for its models and for its operators.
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
