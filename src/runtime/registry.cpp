#include "runtime/registry.h"

#include <algorithm>
#include <future>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/text.h"
#include "runtime/built_ins.h"
#include "runtime/exec.h"
#include "runtime/plugins.h"
#include "runtime/remote.h"
#include "runtime/spec.h"
#include "runtime/worker.h"

namespace twinrun {
namespace {

constexpr int64_t most_threads = 4096;

void check_options(const BackendSpec& spec, const BuiltIn& built_in) {
  for (const auto& [key, value] : spec.options) {
    const OptionRule* rule = find_option(built_in, key);
    if (rule == nullptr) {
      std::vector<std::string> keys;
      for (const OptionRule& each : built_in.options)
        keys.push_back(each.key.ends_with('.') ? each.key + "KEY" : each.key);
      fail_input("{} has no option '{}'; it takes {}", spec.name, key, join(keys, ", "));
    }
    if (!rule->values.empty() && std::ranges::count(rule->values, value) == 0) {
      fail_input("{} has {}={}; it takes {}", spec.name, key, value, join(rule->values, ", "));
    }
    for (const char* other : {"lib", "host"}) {
      if (key == "version" && !built_in.distributions.empty() && spec.option(other))
        fail_input("{} has both version= and {}=. version= installs a release on this machine; leave one out",
                   spec.name, other);
    }
    const int64_t threads = parse_integer(value).value_or(0);
    if (key == "threads" && (threads < 1 || threads > most_threads))
      fail_input("{} has threads={}; it takes 1 to {}", spec.name, value, most_threads);
    if ((key == "plugin" || key == "weights") && !fs::is_regular_file(value) && !path_on_host(spec, value))
      fail_input("{} has {}={}, and there is no such file{}", spec.name, key, value,
                 advice_on_missing_file(spec, value));
  }
}

std::vector<Option> worker_options(const BackendSpec& spec) {
  std::vector<Option> options = spec.options;
  for (auto& [key, value] : options) {
    // The loader would look for a bare file name in the library path, not in the working folder.
    if (key == "plugin") value = fs::absolute(value);
  }
  return options;
}

[[noreturn]] void fail_absent(const std::string& message) {
  throw Error({.kind = ErrorKind::runtime, .message = message, .stage = "start"});
}

std::vector<std::string> python_worker(std::vector<std::string> interpreter, const BuiltIn& built_in) {
  constexpr const char* start =
      "import sys; sys.path[:] = [sys.argv[1], *filter(None, sys.path)]; "
      "from twinrun.workers.serve import main; main(sys.argv[2])";
  interpreter.insert(interpreter.end(), {"-u", "-c", start, helper_folder() / "python", built_in.name});
  return interpreter;
}

std::vector<std::string> worker_command(const BuiltIn& built_in, const BackendSpec& spec,
                                        const std::optional<Release>& release = std::nullopt) {
  const fs::path worker = helper_folder() / (built_in.name + "-worker");
  if (release) {
    const auto library = release->library(built_in);
    return library ? std::vector<std::string>{worker, *library} : python_worker(release->python_command(), built_in);
  }
  // An installed twinrun lacks the workers that are linked against OpenCV, and uses Python's cv2 in their place.
  const std::string package =
      built_in.place.package.empty() && (!fs::exists(worker) || spec.option("python")) ? "cv2" : built_in.place.package;
  const std::string install =
      "Run pip install " + (built_in.name == "iree" ? "iree-base-compiler[onnx] iree-base-runtime"
                            : package == "sklearn"  ? "scikit-learn"
                            : package == "keras"    ? "keras torch"
                            : package == "cv2"      ? "opencv-python-headless"
                                                    : package.substr(0, package.find('.')));
  const std::string absent =
      spec.option("python")
          ? fmt::format("python={} cannot be run, or has no {}. {} there", *spec.option("python"), package, install)
          : fmt::format("{} was not found. {}, or name an interpreter that has it with python=", package, install);
  if (built_in.place.stem.empty() && !package.empty()) {
    const auto python = find_python(spec, package);
    if (!python) fail_absent(absent);
    return python_worker({*python}, built_in);
  }
  if (!fs::exists(worker)) {
    fail_absent(
        fmt::format("this twinrun was built without {}. Build it again with that runtime's headers "
                    "installed, as scripts/build does",
                    built_in.name));
  }
  if (package.empty()) return {worker, "linked"};
  const auto library = find_library(spec, built_in.place);
  if (!library) fail_absent(absent + ", or its library with lib=");
  return {worker, *library};
}

// Hands the loads that trace or perturb layers to a second back end.
class TracingBackend : public Backend {
 public:
  TracingBackend(std::shared_ptr<Backend> usual, std::shared_ptr<Backend> tracing)
      : usual_(std::move(usual)), tracing_(std::move(tracing)) {}

  Capabilities capabilities() const override { return usual_->capabilities(); }

  std::unique_ptr<Session> load(const LoadRequest& request) override {
    const Capabilities own = capabilities();
    const auto looks_inside = [&](const Option& each) {
      return each == own.trace_layers || each == own.perturb_layers;
    };
    return (std::ranges::any_of(request.overrides, looks_inside) ? tracing_ : usual_)->load(request);
  }

 private:
  std::shared_ptr<Backend> usual_;
  std::shared_ptr<Backend> tracing_;
};

// The back ends that drive a runtime, which leaves out exec and live.
std::vector<BuiltIn> runtimes() {
  std::vector<BuiltIn> found = built_ins();
  std::erase_if(found, [](const BuiltIn& each) { return each.launch != Launch::worker; });
  return found;
}

BackendStatus probe_plugin(const EntryPoint& entry, double timeout_s) {
  try {
    return {entry.name, true, load_plugin(entry, {timeout_s}).version, "from the package " + entry.source};
  } catch (const Error& error) {
    return {entry.name, false, "", error.what()};
  }
}

bool has_own_host_option(const EntryPoint& entry, const WorkerLimits& limits) {
  try {
    return find_option(load_plugin(entry, limits).row, "host") != nullptr;
  } catch (const Error&) {
    return false;  // Its runtime may exist only on the other machine.
  }
}

std::shared_ptr<Backend> make_plugin_backend(const BackendSpec& spec, const WorkerLimits& limits) {
  const auto entry = find_entry_point(spec);
  if (spec.option("host") && !(entry && has_own_host_option(*entry, limits))) {
    const Plugin plugin = load_remote_plugin(spec, limits);
    check_options(spec, plugin.row);
    return make_remote_backend(spec, spec.name, plugin.capabilities(spec), limits);
  }
  if (!entry) {
    std::vector<std::string> names = names_of(runtimes());
    for (const EntryPoint& each : entry_points(spec)) names.push_back(each.name);
    fail_input("there is no back end '{}', and the nearest is {}; there are {} and exec:COMMAND", spec.name,
               nearest(spec.name, names), join(names, ", "));
  }
  const Plugin plugin = load_plugin(*entry, limits);
  check_options(spec, plugin.row);
  return make_worker_backend([command = plugin.command, limits] { return std::make_unique<Worker>(command, limits); },
                             worker_options(spec), plugin.capabilities(spec));
}

}  // namespace

std::shared_ptr<Backend> make_backend(const BackendSpec& spec, const WorkerLimits& limits, const fs::path& cache,
                                      const std::function<Release()>& install) {
  const BuiltIn* found = find_built_in(spec.name);
  if (found == nullptr) return make_plugin_backend(spec, limits);
  check_options(spec, *found);
  if (found->launch == Launch::command) return make_exec_backend(spec, limits);
  if (found->launch == Launch::socket) {
    const auto connect = [path = fs::path(spec.option("socket").value_or("")), timeout_s = limits.timeout_s] {
      return std::make_unique<Worker>(connect_to_server(path), timeout_s);
    };
    return make_worker_backend(connect, spec.options, found->capabilities(spec));
  }
  const auto release = install && spec.option("version") ? std::optional(install()) : std::nullopt;
  Capabilities capabilities = found->capabilities(spec);
  // The operator that adds noise is in the native worker. Without it, noise is measured on the plain runtime.
  if (!found->place.stem.empty() && (is_remote(spec) || (release && !release->library(*found))))
    capabilities.perturbation = Perturbation::none;
  const auto backend_of = [&](const BuiltIn& built_in) {
    if (is_remote(spec)) return make_remote_backend(spec, built_in.name, capabilities, limits);
    return make_worker_backend(
        [built_in, spec, limits, cache, release] {
          std::vector<std::string> command = worker_command(built_in, spec, release);
          if (!cache.empty()) command.insert(command.begin(), {"env", "TWINRUN_CACHE=" + fs::absolute(cache).string()});
          return std::make_unique<Worker>(command, limits);
        },
        worker_options(spec), capabilities);
  };
  if (found->tracing_worker.empty()) return backend_of(*found);
  return std::make_shared<TracingBackend>(backend_of(*found),
                                          backend_of({found->tracing_worker, {found->place.package}}));
}

std::vector<fs::path> runtime_files(const BackendSpec& spec) {
  std::vector<fs::path> files;
  for (const std::string& word : split_words(spec.command)) files.emplace_back(word);
  for (const auto& [key, value] : spec.options) files.emplace_back(value);
  if (const BuiltIn* found = find_built_in(spec.name); found != nullptr && found->launch == Launch::worker) {
    LibraryPlace place = found->place;
    if (place.stem.empty()) place.stem = "__init__.py";
    try {
      files.push_back(place.package.empty() ? helper_folder() / (spec.name + "-worker")
                                            : find_library(spec, place).value_or(""));
    } catch (const Error&) {
      return {};
    }
  }
  try {
    if (const auto entry = find_entry_point(spec)) files.push_back(load_plugin(*entry, {}).file);
  } catch (const Error&) {
    return {};
  }
  std::error_code no_path;
  std::erase_if(files, [&](const fs::path& file) { return !fs::is_regular_file(file, no_path); });
  return files;
}

std::shared_ptr<Backend> make_helper(Helper helper, double timeout_s) {
  // In the order of Helper.
  const std::vector<BuiltIn> helpers = {{"video"},
                                        {"function", {"numpy"}},
                                        {"text", {"transformers"}},
                                        {"hub", {"huggingface_hub"}},
                                        {"metadata", {"numpy"}}};
  const BuiltIn& built_in = helpers.at(static_cast<size_t>(helper));
  return make_worker_backend([command = worker_command(built_in, {}),
                              timeout_s] { return std::make_unique<Worker>(command, WorkerLimits{timeout_s}); },
                             {}, {});
}

BackendStatus probe_backend(const BackendSpec& spec, double timeout_s) {
  try {
    Worker worker(worker_command(*find_built_in(spec.name), spec), WorkerLimits{timeout_s});
    const SessionInfo info = worker.ask({.type = "hello"}, "start").info;
    std::vector<std::string> details;
    for (const auto& [key, value] : info.settings) details.push_back(fmt::format("{}: {}", key, value));
    return {spec.name, true, info.version, join(details, "; ")};
  } catch (const Error& error) {
    return {spec.name, false, "", error.what()};
  }
}

std::vector<BackendStatus> probe_backends(double timeout_s) {
  std::vector<std::future<BackendStatus>> pending;
  for (const BuiltIn& built_in : runtimes())
    pending.push_back(std::async(std::launch::async, probe_backend, BackendSpec{built_in.name}, timeout_s));
  for (const EntryPoint& entry : entry_points({}))
    pending.push_back(std::async(std::launch::async, probe_plugin, entry, timeout_s));
  std::vector<BackendStatus> statuses;
  statuses.reserve(pending.size() + 1);
  for (auto& status : pending) statuses.push_back(status.get());
  statuses.push_back({"exec", true, "", "any program: exec:COMMAND {model} {inputs} {outputs}"});
  return statuses;
}

}  // namespace twinrun
