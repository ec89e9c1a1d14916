// Stands for onnxruntime-gpu. It is the real library that REAL_ONNXRUNTIME names, but it offers the CUDA and TensorRT
// providers too. Appending one needs its libraries, and is noted in the file "providers"; the CPU then does the work.
#include <array>
#include <cstdlib>
#include <fstream>
#include <string>

#include <dlfcn.h>
#include <onnxruntime_c_api.h>

namespace {

OrtApi api;
std::string last_options;

template <typename Options>
OrtStatus* create(Options** options) noexcept {
  *options = nullptr;
  return nullptr;
}

template <typename Options>
OrtStatus* update(Options*, const char* const* keys, const char* const* values, size_t count) noexcept {
  last_options.clear();
  for (size_t i = 0; i < count; ++i) last_options += std::string(" ") + keys[i] + "=" + values[i];
  return nullptr;
}

// A real provider names its libraries as this does, without a folder.
OrtStatus* append(const char* provider, const char* library) {
  if (dlopen(library, RTLD_NOW) == nullptr) return api.CreateStatus(ORT_FAIL, dlerror());
  std::ofstream("providers", std::ios::app) << provider << last_options << "\n";
  return nullptr;
}

const OrtApi* get_api(uint32_t version) noexcept {
  void* real = dlopen(std::getenv("REAL_ONNXRUNTIME"), RTLD_NOW);
  api = *reinterpret_cast<decltype(&OrtGetApiBase)>(dlsym(real, "OrtGetApiBase"))()->GetApi(version);
  api.GetAvailableProviders = [](char*** names, int* count) noexcept -> OrtStatus* {
    static std::array all = {"TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"};
    *names = const_cast<char**>(all.data());
    *count = all.size();
    return nullptr;
  };
  api.ReleaseAvailableProviders = [](char**, int) noexcept -> OrtStatus* { return nullptr; };
  api.CreateCUDAProviderOptions = create;
  api.CreateTensorRTProviderOptions = create;
  api.UpdateCUDAProviderOptions = update;
  api.UpdateTensorRTProviderOptions = update;
  api.ReleaseCUDAProviderOptions = [](OrtCUDAProviderOptionsV2*) noexcept {};
  api.ReleaseTensorRTProviderOptions = [](OrtTensorRTProviderOptionsV2*) noexcept {};
  api.SessionOptionsAppendExecutionProvider_CUDA_V2 = [](OrtSessionOptions*, const OrtCUDAProviderOptionsV2*) noexcept {
    return append("CUDA", "libcublas.so.99");
  };
  api.SessionOptionsAppendExecutionProvider_TensorRT_V2 = [](OrtSessionOptions*,
                                                             const OrtTensorRTProviderOptionsV2*) noexcept {
    return append("TensorRT", "libnvinfer.so.99");
  };
  return &api;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): this is ONNX Runtime's name.
const OrtApiBase* OrtGetApiBase() noexcept {
  // This release does not yet tell which provider took which node.
  static const OrtApiBase base{get_api, []() noexcept { return "1.23.0"; }};
  return &base;
}
