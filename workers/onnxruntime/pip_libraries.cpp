#include "onnxruntime/pip_libraries.h"

#include <algorithm>
#include <vector>

#include <dlfcn.h>

#include "core/file.h"

namespace twinrun::ort {
namespace {

std::vector<fs::path> folder_entries(const fs::path& folder) {
  std::error_code absent;
  return {fs::directory_iterator(folder, absent), fs::directory_iterator()};
}

fs::path packages_beside(const std::string& library) {
  return fs::path(library).parent_path().parent_path().parent_path();  // Above onnxruntime/capi.
}

}  // namespace

std::optional<std::string> provider_package(const std::string& provider) {
  if (provider == "webgpu") return "onnxruntime-ep-webgpu";
  if (provider == "qnn") return "onnxruntime-qnn";
  return std::nullopt;
}

std::optional<std::string> pip_provider(const std::string& library, const std::string& provider) {
  auto folder = provider_package(provider);
  if (!folder) return std::nullopt;
  std::ranges::replace(*folder, '-', '_');
  const fs::path plugin = packages_beside(library) / *folder / ("libonnxruntime_providers_" + provider + ".so");
  std::error_code absent;
  return fs::exists(plugin, absent) ? std::optional(plugin.string()) : std::nullopt;
}

void preload_pip_libraries(const std::string& library, const std::string& provider) {
  if (provider != "CUDA" && provider != "Tensorrt") return;
  const fs::path packages = packages_beside(library);
  std::vector<fs::path> files = folder_entries(packages / "tensorrt_libs");
  for (const fs::path& package : folder_entries(packages / "nvidia")) {
    for (const fs::path& file : folder_entries(package / "lib")) files.push_back(file);
  }
  // Each comes after those that it needs.
  std::vector<std::string> stems = {"cudart", "nvJitLink", "nvrtc", "cublasLt", "cublas", "curand", "cufft", "cudnn"};
  if (provider == "Tensorrt") stems.insert(stems.end(), {"nvinfer", "nvinfer_plugin", "nvonnxparser"});
  for (const std::string& stem : stems) {
    for (const fs::path& file : files) {
      if (file.filename().native().starts_with("lib" + stem + ".so")) dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL);
    }
  }
}

}  // namespace twinrun::ort
