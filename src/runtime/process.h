// Child processes and scratch folders that do not outlive twinrun, however it ends. workers/guard sees to that.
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

// Destroying it ends the program and everything that the program started.
class Process {
 public:
  // `socket` becomes the program's descriptor 3. It is ended if it and its descendants hold more than `memory_bytes`.
  explicit Process(const std::vector<std::string>& command, const Descriptor& socket = {}, uint64_t memory_bytes = 0);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() { end(); }

  // False if the deadline passes before `fd` is ready for `events`, as in poll.
  bool wait_for(int fd, short events, Deadline deadline);
  // The exit status, or 128 plus the signal. Nothing if the deadline passes first.
  std::optional<int> wait_for_exit(Deadline deadline);
  void end();
  // The tail of its standard output and standard error.
  std::string log();
  void forget_log();
  // Why a program that has exited gave no answer: its `how`, and a message such as "crashed (Segmentation fault)".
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

// A command that is run when this is destroyed, or twinrun ends.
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
  // In the system's folder for temporary files, unless another is given.
  explicit Scratch(const fs::path& parent = {});

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
  CleanupCommand removal_;
};

}  // namespace twinrun
