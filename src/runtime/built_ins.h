// The table of built-in back ends: the options that each takes, what it can do, and where its runtime is found.
#pragma once

#include "runtime/installation.h"
#include "twinrun/backend.h"

namespace twinrun {

// The back ends that twinrun picks by itself.
inline constexpr const char* usual_runtime_spec = "onnxruntime";
inline constexpr const char* plain_runtime_spec = "onnxruntime:opt=none";  // It runs the graph as it is written.
inline constexpr const char* evaluator_spec = "onnx-reference";

// Whether a suite's manifest, which anyone may have written, can ask for this without --allow-code.
enum class Trust { may_run_code, safe };

struct OptionRule {
  std::string key;  // A key that ends in a dot stands for all keys that start with it.
  Trust trust = Trust::may_run_code;
  std::vector<std::string> values;  // The values that it takes. Empty if it takes any.
};

enum class Launch {
  worker,   // A worker process that stays alive and loads the runtime.
  command,  // The user's program, which is started for each run.
  socket,   // A server that is running already: the Python program that called twinrun.
};

struct BuiltIn {
  std::string name;
  // Where the runtime is found. With a `stem`, a native worker loads that library. With only a package, a Python worker
  // imports it. With neither, the worker is linked to its runtime.
  LibraryPlace place;
  std::vector<OptionRule> options;
  Capabilities (*capabilities)(const BackendSpec&) = nullptr;
  Trust trust = Trust::may_run_code;
  Launch launch = Launch::worker;
  // The Python worker for the loads that trace or perturb layers, if the native worker cannot.
  std::string tracing_worker;
  // What pip installs for version=. All have the same release numbers. Empty if the back end has no such option.
  std::vector<std::string> distributions;
};

const std::vector<BuiltIn>& built_ins();
// Null if there is none of that name.
const BuiltIn* find_built_in(std::string_view name);
// Null if the back end has no such option.
const OptionRule* find_option(const BuiltIn& built_in, const std::string& key);

// The capabilities of a back end that is known only by its name, as in a recording. An unknown name gets the defaults.
Capabilities capabilities_by_name(const std::string& name);

// The runtimes that can be asked which of these back ends is right. They need not be installed.
std::vector<BackendSpec> third_opinion_specs(const std::vector<std::string>& names);

// The flag to suggest for comparing the named back end with a runtime that shares no code with it.
std::string independent_runtime_flag(const std::string& name);

}  // namespace twinrun
