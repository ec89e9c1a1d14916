#pragma once

#include "twinrun/document.h"

namespace twinrun {

// The message, and where they are known the stage, the node and the tail of the log.
std::vector<Fact> failure_facts(const Failure& failure);

}  // namespace twinrun
