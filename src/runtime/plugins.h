// Back ends that Python packages add, through entry points of the group twinrun.backends.
#pragma once

#include "runtime/built_ins.h"
#include "runtime/process.h"

namespace twinrun {

struct EntryPoint {
  std::string name;
  std::string target;  // As in "package:Class".
  std::string source;  // The distribution that declares it, with its version.
  std::string python;  // The interpreter in which it is installed.
};

// The entry points of the interpreters that find_python would try. Of two with one name the first counts, and none
// replaces a built-in back end. No code of theirs is run.
std::vector<EntryPoint> entry_points(const BackendSpec& spec);
std::optional<EntryPoint> find_entry_point(const BackendSpec& spec);

// What a plugin declares about itself.
struct Plugin {
  BuiltIn row;  // Only its name and its options are set.
  std::string version;
  fs::path file;                     // The source of its class.
  std::vector<std::string> command;  // Starts its worker.
  Capabilities declared;

  Capabilities capabilities(const BackendSpec& spec) const;
};

// From its worker's answer to `hello`. It has no command.
Plugin plugin_from(const std::string& name, const SessionInfo& info);

// Imports the plugin in a worker, once for each run of twinrun.
Plugin load_plugin(const EntryPoint& entry, const WorkerLimits& limits);

}  // namespace twinrun
