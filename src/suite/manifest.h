// What a suite is made of. docs/suite.md describes the file.
#pragma once

#include "core/file.h"
#include "twinrun/bench.h"
#include "twinrun/suite.h"

namespace twinrun {

struct SuiteBackend {
  std::string name;
  std::string spec;
  bool from_command_line = false;  // It was given with the command, not read from a file.
};

struct BenchGate {
  BenchOptions options;
  std::optional<double> min_speedup;  // Over the reference.
  std::optional<double> max_ms;
};

struct SuiteModel {
  std::string name;
  std::string source;    // A model, an archive or a case's folder.
  std::string original;  // What the reference runs, if not the model itself.
  std::vector<std::string> tags;
  std::vector<std::string> backends;  // Empty: all.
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

// From a manifest, or from a folder of cases.
Manifest read_manifest(const fs::path& path);

// Throws if a name, a pattern or a tag fits nothing.
std::vector<SuiteModel> select(const std::vector<SuiteModel>& models, const Selection& selection);

// With * and ?.
bool fits_pattern(const std::string& pattern, const std::string& name);

}  // namespace twinrun
