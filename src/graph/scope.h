// The PyTorch module that a node came from, as in "layer3.2.conv3". Empty where the exporter left no trace.
#pragma once

#include <string>
#include <string_view>

namespace twinrun::graph {

// The TorchScript exporter's node names: "/layer3/layer3.2/conv3/Conv".
std::string scope_from_name(std::string_view name);
// The dynamo exporter's metadata: "['', 'layer3', 'layer3.2', 'layer3.2.conv3', 'conv2d_7']".
std::string scope_from_metadata(std::string_view list);

}  // namespace twinrun::graph
