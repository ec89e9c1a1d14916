// Back ends with host=, whose workers run on another machine. docs/backends.md describes them.
#pragma once

#include "runtime/plugins.h"
#include "runtime/worker.h"
#include "twinrun/backend.h"
#include "twinrun/result.h"

namespace twinrun {

// The option of a load request that names one more file of the model. It lies in the model's folder, or below it.
inline constexpr const char* model_file_option = "model_file";

// Whether the spec is that of a back end with host=. For a plugin that is known once it has been loaded.
bool is_remote(const BackendSpec& spec);
// If a model or an option's file is named where it lies, as HOST:PATH, this gives PATH.
std::optional<std::string> path_on_host(const BackendSpec& spec, const std::string& name);
// Advice for a file that is not on this machine, as a sentence to append. Empty without host=.
std::string advice_on_missing_file(const BackendSpec& spec, const std::string& name);

// `worker` is a name in serve.py, or a plugin's. The spec's other options must have been checked.
std::shared_ptr<Backend> make_remote_backend(const BackendSpec& spec, const std::string& worker,
                                             Capabilities capabilities, const WorkerLimits& limits);

// Imports the plugin that is installed on the spec's machine, once for each run of twinrun.
Plugin load_remote_plugin(const BackendSpec& spec, const WorkerLimits& limits);

// A worker that loads no runtime, for the requests that list and remove what is kept on that machine.
std::unique_ptr<Worker> start_remote_keeper(const std::string& host, const std::string& python, double timeout_s);

// Text that changes when the runtime on the spec's machine is upgraded, or a file that the spec names there changes.
std::string remote_runtime_stamp(const BackendSpec& spec, double timeout_s);

// Adds the machine that the spec's workers have run on, if it is another.
void note_host(Provenance& provenance, const BackendSpec& spec);

// Many checks take a failed run for an answer, as when a runtime refuses a shape. So a job that makes such checks calls
// this at its end, and gets the failure if the back end's machine was lost or full at any time since `start`.
void check_host_held(const BackendReport& backend, Deadline start);

}  // namespace twinrun
