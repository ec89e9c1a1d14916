// Loads the NVIDIA libraries that pip installs beside onnxruntime-gpu, in folders that the loader does not search.
#pragma once

#include <string>

namespace twinrun::ort {

// Does for a provider what onnxruntime.preload_dlls() does in Python. `library` is the path of ONNX Runtime's own. What
// is absent or does not load is left to the provider, which looks in the system's folders, and names what it misses.
void preload_pip_libraries(const std::string& library, const std::string& provider);

}  // namespace twinrun::ort
