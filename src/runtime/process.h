// Child processes and scratch folders that do not outlive twinrun, however it ends. A separate process, the guard
// (workers/guard), does the cleaning up.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include <sys/types.h>

#include "core/file.h"
#include "twinrun/error.h"

namespace twinrun {

using Deadline = std::chrono::steady_clock::time_point;

Deadline deadline_in(double seconds);

struct WorkerLimits {
  double timeout_s = 600;     // For each load and each run.
  uint64_t memory_bytes = 0;  // Zero for no limit.
};

struct ProcessSetup {
  std::vector<std::string> variables;  // Each NAME=VALUE replaces what the environment or an earlier one has.
  int standard_output = -1;            // A descriptor that takes it in place of the log.
};

// A running program. Destroying this object ends the program and everything that the program started.
class Process {
 public:
  // `socket` becomes the program's descriptor 3. The program is ended if it and its descendants together hold more than
  // `memory_bytes`.
  explicit Process(const std::vector<std::string>& command, const Descriptor& socket = {}, uint64_t memory_bytes = 0,
                   const ProcessSetup& setup = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() { end(); }

  // Waits as poll does, and collects the program's output meanwhile. Returns false if the deadline passes first.
  bool wait_for(int fd, short events, Deadline deadline);
  // Returns the exit status, or 128 plus the signal's number. Returns nothing if the deadline passes first.
  std::optional<int> wait_for_exit(Deadline deadline);
  void end();
  // The tail of its standard output and standard error.
  std::string log();
  void forget_log();
  // Describes how the program exited, with a message such as "crashed (Segmentation fault)".
  Failure exit_failure() const;

 private:
  void drain();

  uint64_t memory_bytes_;
  pid_t guard_ = -1;
  std::optional<int> status_;
  Descriptor lifeline_;
  Descriptor output_;
  std::string log_;
};

// A command that is run when this object is destroyed, or when twinrun ends in any way.
class CleanupCommand {
 public:
  explicit CleanupCommand(const std::vector<std::string>& command) : CleanupCommand("finally", command) {}
  CleanupCommand(const CleanupCommand&) = delete;
  CleanupCommand& operator=(const CleanupCommand&) = delete;
  ~CleanupCommand();

 private:
  friend class Scratch;
  CleanupCommand(const std::string& task, std::vector<std::string> arguments);

  pid_t guard_ = -1;
  Descriptor lifeline_;
};

// A new folder that is removed with all that is in it, unless it has been moved away.
class Scratch {
 public:
  // The folder is made inside `parent`, or by default in the system's folder for temporary files.
  explicit Scratch(const fs::path& parent = {});

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
  CleanupCommand removal_;
};

}  // namespace twinrun
