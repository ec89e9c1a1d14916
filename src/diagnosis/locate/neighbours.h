#pragma once

#include "graph/model.h"
#include "twinrun/figure.h"

namespace twinrun {

// The named nodes, with what feeds them and what they feed, two steps each way. Of many, only the first few.
Diagram among_neighbours(const graph::Model& model, const std::vector<std::string>& names);

}  // namespace twinrun
