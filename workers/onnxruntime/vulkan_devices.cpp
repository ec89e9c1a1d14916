#include "onnxruntime/vulkan_devices.h"

#include <array>
#include <cstdint>

#include <dlfcn.h>

namespace twinrun::ort {
namespace {

// VkInstanceCreateInfo, with no layer and no extension.
struct InstanceRequest {
  uint32_t type = 1;
  std::array<const void*, 7> unused{};
};

// VkPhysicalDeviceProperties, with room for the fields after the name.
struct alignas(8) DeviceProperties {
  std::array<uint32_t, 5> numbers;
  std::array<char, 256> name;
  std::array<char, 1024> rest;
};

template <typename Function>
Function* loader_function(void* loader, const char* name) {
  return reinterpret_cast<Function*>(dlsym(loader, name));
}

}  // namespace

std::vector<std::string> vulkan_devices() {
  void* loader = dlopen("libvulkan.so.1", RTLD_LAZY | RTLD_LOCAL);
  if (loader == nullptr) return {};
  const InstanceRequest request;
  void* instance = nullptr;
  if (loader_function<int(const void*, const void*, void**)>(loader, "vkCreateInstance")(&request, nullptr,
                                                                                         &instance) != 0)
    return {};
  const auto enumerate = loader_function<int(void*, uint32_t*, void**)>(loader, "vkEnumeratePhysicalDevices");
  uint32_t count = 0;
  enumerate(instance, &count, nullptr);
  std::vector<void*> devices(count);
  if (enumerate(instance, &count, devices.data()) != 0) devices.clear();
  std::vector<std::string> names;
  for (void* device : devices) {
    DeviceProperties properties{};
    loader_function<void(void*, void*)>(loader, "vkGetPhysicalDeviceProperties")(device, &properties);
    names.emplace_back(properties.name.data());
  }
  loader_function<void(void*, const void*)>(loader, "vkDestroyInstance")(instance, nullptr);
  return names;
}

}  // namespace twinrun::ort
