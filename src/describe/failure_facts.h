// Describes a failure as the labelled lines of a report.
#pragma once

#include "twinrun/document.h"

namespace twinrun {

// Gives the message, followed by the stage, the node and the tail of the log where those are known.
std::vector<Fact> failure_facts(const Failure& failure);

}  // namespace twinrun
