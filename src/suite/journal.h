// Each case's ending, saved as it comes, so that a run that was killed can go on.
#pragma once

#include <map>
#include <mutex>

#include "runtime/process.h"
#include "twinrun/suite.h"

namespace twinrun {

class Journal {
 public:
  // `identity` is the same each time that the same run is started.
  Journal(const SuiteOptions& options, const std::string& identity);

  const fs::path& folder() const { return folder_; }
  // Of a run that is resumed. Nothing if the case should be tried again.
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
