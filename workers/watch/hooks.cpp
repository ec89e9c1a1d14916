#include "watch/hooks.h"

#include <filesystem>
#include <fstream>

#include <dlfcn.h>
#include <unistd.h>

namespace twinrun::watch {

twinrun_call begin_call(const char* runtime, const std::string& model, const void* library_function) {
  const twinrun_call call = twinrun_begin(runtime, model.c_str());
  if (!model.empty()) twinrun_note(&call, "model", model.c_str());
  if (Dl_info library; dladdr(library_function, &library) != 0)
    twinrun_note(&call, "library", model_path(library.dli_fname).c_str());
  return call;
}

std::string model_path(const char* text) {
  std::error_code error;
  return std::filesystem::is_regular_file(text, error) ? std::filesystem::absolute(text, error).string() : "";
}

std::string saved_model(const void* data, size_t size, const char* extension) {
  if (twinrun_folder() == nullptr) return "";
  std::string path = std::filesystem::path(twinrun_folder()).parent_path() / "models" /
                     (std::to_string(size) + "-" + std::to_string(twinrun_hash(data, size, 1)) + extension);
  if (!model_path(path.c_str()).empty()) return path;
  const std::string partial = path + "." + std::to_string(getpid());
  const bool is_whole = std::ofstream(partial, std::ios::binary)
                            .write(static_cast<const char*>(data), static_cast<std::streamsize>(size))
                            .flush()
                            .good();
  return is_whole && std::rename(partial.c_str(), path.c_str()) == 0 ? path : "";
}

void* function_beside(const void* other, const std::string& name) {
  Dl_info library;
  void* handle = dladdr(other, &library) != 0 ? dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  return handle != nullptr ? dlsym(handle, name.c_str()) : nullptr;
}

}  // namespace twinrun::watch

extern "C" __attribute__((visibility("default"))) void* twinrun_hook_for(const char* name, void* real) {
  using namespace twinrun::watch;
  static std::recursive_mutex mutex;
  const std::scoped_lock lock(mutex);
  const std::string_view text = name;
  return text.starts_with("Ort")      ? onnxruntime_hook(text, real)
         : text.starts_with("_ZN2cv") ? opencv_hook(text, real)
                                      : openvino_hook(text, real);
}
