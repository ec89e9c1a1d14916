// Asks the Vulkan loader for its devices, since the WebGPU provider does not say which one it took.
#pragma once

#include <string>
#include <vector>

namespace twinrun::ort {

// Empty if there is no loader, or no driver.
std::vector<std::string> vulkan_devices();

}  // namespace twinrun::ort
