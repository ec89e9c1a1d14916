// What --layers says of each layer.
#pragma once

#include <array>
#include <string>

namespace twinrun {

enum class LayerStatus {
  ok,              // It is within the noise.
  made,            // It differs even on the inputs that it really had.
  inherited,       // It differs only because its inputs do.
  no_counterpart,  // The reference model lacks this layer, and the two models agree again after it.
  no_node,         // A PyTorch call that became no node of its own.
};

// The name in results.
inline std::string to_string(LayerStatus status) {
  constexpr std::array names = {"ok", "made", "inherited", "no_counterpart", "no_node"};
  return names.at(static_cast<size_t>(status));
}

}  // namespace twinrun
