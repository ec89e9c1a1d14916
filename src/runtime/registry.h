// Makes a Backend from a spec, by the table in built_ins.h.
#pragma once

#include "runtime/process.h"
#include "runtime/release.h"
#include "twinrun/backend.h"
#include "twinrun/result.h"

namespace twinrun {

// Checks the spec's options. No built-in runtime is started until a model is loaded. Compiled models go to `cache`,
// unless it is empty. `install` is called if the spec has version=.
std::shared_ptr<Backend> make_backend(const BackendSpec& spec, const WorkerLimits& limits, const fs::path& cache = {},
                                      const std::function<Release()>& install = {});

// Files that change whenever the runtime is upgraded. Empty if the runtime is not installed.
std::vector<fs::path> runtime_files(const BackendSpec& spec);

// Starts a built-in runtime, to see that it really works and to learn its version.
BackendStatus probe_backend(const BackendSpec& spec, double timeout_s);
// The same for each runtime.
std::vector<BackendStatus> probe_backends(double timeout_s);

// Workers that run no model: the video decoder, a Python function of the user's, a model's tokenizer, Hugging
// Face's downloader of whole repositories, and the reader of Ultralytics' metadata. docs/protocol.md has their
// messages.
enum class Helper { video, function, text, hub, metadata };
std::shared_ptr<Backend> make_helper(Helper helper, double timeout_s);

}  // namespace twinrun
