// Finds the libraries that pip installs beside ONNX Runtime, in folders that the loader does not search.
#pragma once

#include <optional>
#include <string>

namespace twinrun::ort {

// Does for a provider what onnxruntime.preload_dlls() does in Python. `library` is the path of ONNX Runtime's own. What
// is absent or does not load is left to the provider, which looks in the system's folders, and names what it misses.
void preload_pip_libraries(const std::string& library, const std::string& provider);

// The pip package that holds this provider as a plugin, if one is known. The provider's name is in lower case.
std::optional<std::string> provider_package(const std::string& provider);
// That package's plugin, if it is installed beside `library`.
std::optional<std::string> pip_provider(const std::string& library, const std::string& provider);

}  // namespace twinrun::ort
