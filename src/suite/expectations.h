// The expected failures of a suite, by back end and model. docs/suite.md describes the file.
#pragma once

#include "core/file.h"
#include "twinrun/suite_result.h"

namespace twinrun {

struct Expectation {
  std::vector<std::string> stages;  // Where the case is expected to fail. Empty if it should pass or is skipped.
  std::string how;                  // The expected kind of failure. Empty if any kind will do.
  std::string reason;
  bool skip = false;
};

// Expectations from another tool's file, which identifies a model by the last part of its name.
struct ImportedExpectations {
  std::map<std::string, Expectation> by_base_name;
  Expectation otherwise;
};

// The expectations of twinrun's own file, together with imported ones. Where both cover a case, the file's entry wins.
class Expectations {
 public:
  // A file that does not exist yet counts as empty.
  explicit Expectations(fs::path path);

  void add(const std::string& backend, ImportedExpectations imported) { imported_[backend] = std::move(imported); }
  Expectation of(const std::string& backend, const std::string& model) const;
  // Sets the case's outcome by comparing how it ended with what was expected.
  void judge(SuiteCase& tested) const;
  // Rewrites the file to expect what these cases did, and keeps its other entries. Returns how many changed.
  size_t update(const std::vector<SuiteCase>& cases);

  const fs::path& path() const { return path_; }

 private:
  struct Entries {
    std::map<std::string, Expectation> by_name;
    std::vector<std::pair<std::string, Expectation>> by_pattern;
  };
  void write() const;

  fs::path path_;
  std::map<std::string, Entries> own_;
  std::map<std::string, ImportedExpectations> imported_;
};

// Whether the case failed because of this machine: a file could not be fetched, or the runtime is not installed.
bool is_environment_failure(const Ending& ending);

}  // namespace twinrun
