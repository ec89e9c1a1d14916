// Finds the PyTorch module that a node came from, as in "layer3.2.conv3". The result is empty if the exporter did not
// record it.
#pragma once

#include <string>
#include <string_view>

namespace twinrun::graph {

// Reads a node name of the TorchScript exporter, such as "/layer3/layer3.2/conv3/Conv".
std::string scope_from_name(std::string_view name);
// Reads the metadata of the dynamo exporter, such as "['', 'layer3', 'layer3.2', 'layer3.2.conv3', 'conv2d_7']".
std::string scope_from_metadata(std::string_view list);

}  // namespace twinrun::graph
