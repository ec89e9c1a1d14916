// The jobs on whole programs: apps compares two, and watch saves a run of one. docs/apps.md describes them.
#pragma once

#include "twinrun/boxes.h"

namespace twinrun {

struct AppsOptions {
  // Each is a command, which is split into words as a shell would split it, or a folder that watch has saved.
  std::string reference;
  std::string test;
  std::filesystem::path inputs;  // A file, or a folder of them.
  // With a format or columns, the results are boxes. Its paths and its pillars are not used. Its precision is what the
  // test side's network is allowed, where no model file shows that.
  BoxesOptions boxes;
  bool quick = false;             // As in CompareOptions.
  std::filesystem::path recipes;  // A folder for each side's preprocessing, as a configuration for eval.
  Settings settings;
};

// The one comparison has `stages`. Throws if a program fails, or calls no runtime.
CompareResult apps(AppsOptions options);

struct WatchOptions {
  std::vector<std::string> command;
  std::filesystem::path inputs;
  std::filesystem::path save;
  Settings settings;
};

struct WatchedNetwork {
  std::string runtime;
  std::string model;  // A file, or the name of a module.
  size_t calls = 0;
  std::vector<Port> inputs;  // As in its first call.
  std::vector<Port> outputs;
};

struct WatchResult {
  std::string folder;
  size_t samples = 0;
  std::vector<WatchedNetwork> networks;
  std::vector<std::string> notes;
  Provenance provenance;
};

WatchResult watch(const WatchOptions& options);

Document describe(const WatchResult& result);

}  // namespace twinrun
