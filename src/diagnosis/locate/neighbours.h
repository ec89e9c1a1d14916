// Draws a culprit among its neighbours in the graph, for the HTML report.
#pragma once

#include "graph/model.h"
#include "twinrun/figure.h"

namespace twinrun {

// The diagram has the named nodes, and their producers and consumers for a few steps each way. Where there are many,
// only the first few are drawn.
Diagram among_neighbours(const graph::Model& model, const std::vector<std::string>& names);

}  // namespace twinrun
