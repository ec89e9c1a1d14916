// What is known to fail, for each back end and model. docs/suite.md describes the file.
#pragma once

#include "core/file.h"
#include "twinrun/suite_result.h"

namespace twinrun {

struct Expectation {
  std::vector<std::string> stages;  // Empty: it passes, or is skipped.
  std::string how;                  // Empty: in any way.
  std::string reason;
  bool skip = false;
};

// From another tool's file, which knows a model by the last part of its name.
struct ImportedExpectations {
  std::map<std::string, Expectation> by_base_name;
  Expectation otherwise;
};

class Expectations {
 public:
  // There may be no such file yet.
  explicit Expectations(fs::path path);

  void add(const std::string& backend, ImportedExpectations imported) { imported_[backend] = std::move(imported); }
  Expectation of(const std::string& backend, const std::string& model) const;
  // Sets the case's outcome from its ending.
  void judge(SuiteCase& tested) const;
  // Makes the file expect what these cases did, and keeps the rest. Returns how many entries changed.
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

// The machine's fault, not the runtime's: a file that could not be fetched, or a runtime that is not there.
bool is_environment_failure(const Ending& ending);

}  // namespace twinrun
