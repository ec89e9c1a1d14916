#include "runtime/plugins.h"

#include <algorithm>
#include <map>
#include <mutex>

#include <nlohmann/json.hpp>

#include "core/json.h"
#include "runtime/worker.h"

namespace twinrun {
namespace {

constexpr double listing_timeout_s = 30;

// Both scripts drop the working folder from sys.path, so that no file there can pass for an installed package.
constexpr const char* list_script =
    "import sys; sys.path[:] = filter(None, sys.path); import json, importlib.metadata as m; "
    "print('\\x1f' + json.dumps([[e.name, e.value, '%s %s' % (d.metadata['Name'], d.version)] "
    "for d in m.distributions() for e in d.entry_points if e.group == 'twinrun.backends']) + '\\x1f')";
constexpr const char* worker_script =
    "import sys; sys.path[:] = [sys.argv[1], *filter(None, sys.path)]; "
    "from twinrun.workers.plugin_runtime import main; main(sys.argv[2])";

std::vector<EntryPoint> ask_for_entry_points(const std::string& python) {
  std::string answer;
  try {
    Process process({python, "-c", list_script});
    if (process.wait_for_exit(deadline_in(listing_timeout_s)) == 0) answer = process.log();
  } catch (const Error&) {
    return {};  // What keeps this from starting stops every back end, and each says so itself.
  }
  const size_t start = answer.find('\x1f') + 1;
  const size_t end = answer.find('\x1f', start);
  std::vector<EntryPoint> found;
  if (end == answer.npos) return found;
  for (const Json& entry : parse_json(answer.substr(start, end - start), "the list of entry points"))
    found.push_back({.name = entry.at(0), .target = entry.at(1), .source = entry.at(2), .python = python});
  return found;
}

std::vector<EntryPoint> entry_points_of(const std::string& python) {
  static std::mutex mutex;
  static std::map<std::string, std::vector<EntryPoint>> answers;
  const std::scoped_lock lock(mutex);
  if (!answers.contains(python)) answers[python] = ask_for_entry_points(python);
  return answers[python];
}

Plugin ask_plugin(const EntryPoint& entry, const WorkerLimits& limits) {
  const std::vector<std::string> command = {entry.python, "-u", "-c", worker_script, helper_folder() / "python",
                                            entry.target};
  Plugin plugin = plugin_from(entry.name, Worker(command, limits).ask({.type = "hello"}, "start").info);
  plugin.command = command;
  return plugin;
}

}  // namespace

Plugin plugin_from(const std::string& name, const SessionInfo& info) {
  Plugin plugin{.row = {.name = name, .options = {{"python"}, {"model"}, {"name"}}}};
  const Json declared = parse_json(info.settings.at("declared"), "what the plugin declares");
  plugin.version = info.version;
  plugin.file = declared.at("file").get<std::string>();
  for (const auto& [key, values] : declared.at("options").items())
    plugin.row.options.push_back({.key = key, .values = values.get<std::vector<std::string>>()});
  plugin.declared.takes_onnx = declared.at("takes_onnx");
  // Inlining changes no answer, and most converters know no local functions.
  plugin.declared.takes_functions = false;
  if (declared.contains("full_precision")) plugin.declared.full_precision = declared["full_precision"].get<Option>();
  if (declared.contains("no_optimizer")) plugin.declared.optimizer_levels = {declared["no_optimizer"].get<Option>()};
  return plugin;
}

std::vector<EntryPoint> entry_points(const BackendSpec& spec) {
  std::vector<EntryPoint> found;
  for (const std::string& python : interpreters(spec)) {
    for (EntryPoint& entry : entry_points_of(python)) {
      if (find_built_in(entry.name) == nullptr && std::ranges::count(found, entry.name, &EntryPoint::name) == 0)
        found.push_back(std::move(entry));
    }
  }
  return found;
}

std::optional<EntryPoint> find_entry_point(const BackendSpec& spec) {
  if (find_built_in(spec.name) != nullptr) return std::nullopt;
  for (const std::string& python : interpreters(spec)) {
    for (EntryPoint& entry : entry_points_of(python)) {
      if (entry.name == spec.name) return std::move(entry);
    }
  }
  return std::nullopt;
}

Capabilities Plugin::capabilities(const BackendSpec& spec) const {
  Capabilities result = declared;
  std::erase_if(result.optimizer_levels, [&](const Option& level) { return spec.option(level.first) == level.second; });
  return result;
}

Plugin load_plugin(const EntryPoint& entry, const WorkerLimits& limits) {
  static std::mutex mutex;
  static std::map<std::pair<std::string, std::string>, Plugin> plugins;
  const std::scoped_lock lock(mutex);
  const std::pair key(entry.python, entry.name);
  try {
    if (!plugins.contains(key)) plugins[key] = ask_plugin(entry, limits);
  } catch (const Error& error) {
    Failure failure = error.failure();
    failure.backend = entry.name;
    throw Error(failure);
  }
  return plugins[key];
}

}  // namespace twinrun
