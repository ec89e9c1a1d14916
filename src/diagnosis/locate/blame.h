// Which nodes to blame for a step of the test model that is proved to go wrong.
#pragma once

#include "diagnosis/locate/alignment.h"

namespace twinrun {

// The same step in the reference model.
struct ReferenceStep {
  graph::Model model;
  graph::NodeSet nodes;
  std::string result;
};

struct Blame {
  graph::NodeSet nodes;
  std::vector<std::string> differences;
};

// The nodes that can be seen to differ, and how; or else the whole group.
Blame blame(const ReferenceStep& step, const graph::Model& test, const graph::NodeSet& group,
            const Alignment& alignment);

}  // namespace twinrun
