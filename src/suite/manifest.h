// The models and back ends of a suite, as its manifest lists them. docs/suite.md describes the file.
#pragma once

#include "core/file.h"
#include "twinrun/bench.h"
#include "twinrun/suite.h"

namespace twinrun {

struct SuiteBackend {
  std::string name;
  std::string spec;
  bool from_command_line = false;  // The user wrote this spec, so it needs no --allow-code.
};

struct BenchGate {
  BenchOptions options;
  std::optional<double> min_speedup;  // Relative to the reference back end.
  std::optional<double> max_ms;
};

struct SuiteModel {
  std::string name;
  std::string source;    // A model, an archive or a case's folder.
  std::string original;  // What the reference runs, if not the model itself.
  std::vector<std::string> tags;
  std::vector<std::string> backends;  // The back ends to run it on. Empty means all of them.
  InputOptions inputs;
  Criteria criteria;
  std::optional<double> timeout_s;
  std::optional<uint64_t> memory_bytes;
  std::optional<EvalOptions> eval;
  std::optional<BenchGate> bench;
};

struct Manifest {
  std::vector<SuiteBackend> backends;
  std::vector<SuiteModel> models;
  std::string reference;
  fs::path expectations;
};

// `path` is a manifest file, or a folder of cases.
Manifest read_manifest(const fs::path& path);

// The models that the selection picks. Throws if one of its names, patterns or tags matches no model.
std::vector<SuiteModel> select(const std::vector<SuiteModel>& models, const Selection& selection);

// Whether the name matches a pattern with the wildcards * and ?.
bool fits_pattern(const std::string& pattern, const std::string& name);

}  // namespace twinrun
