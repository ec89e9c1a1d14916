// Saves the result of each case as soon as it is known, so that an interrupted suite can be resumed.
#pragma once

#include <map>
#include <mutex>

#include "runtime/process.h"
#include "twinrun/suite.h"

namespace twinrun {

// A locked file with one line of JSON for each finished case, keyed by case_stamp().
class Journal {
 public:
  // Without --out, the folder is in the cache and is named after `identity`, which must therefore be the same each time
  // that the same run is started.
  Journal(const SuiteOptions& options, const std::string& identity);

  const fs::path& folder() const { return folder_; }
  // The case's result from the run that is being resumed. Returns nothing if the case has to run again.
  std::optional<SuiteCase> find_finished(const std::string& stamp) const;
  void add(const std::string& stamp, const SuiteCase& tested);

 private:
  bool open(const fs::path& folder);
  void read();

  fs::path folder_;
  std::optional<Scratch> scratch_;
  Descriptor file_;
  std::mutex mutex_;
  std::map<std::string, SuiteCase> earlier_;
};

}  // namespace twinrun
