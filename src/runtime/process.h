// Child processes and scratch folders that do not outlive twinrun, however it ends. workers/guard sees to that.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include <sys/types.h>

#include "core/file.h"

namespace twinrun {

using Deadline = std::chrono::steady_clock::time_point;

Deadline deadline_in(double seconds);

// Destroying it ends the program and everything that the program started.
class Process {
 public:
  // `socket` becomes the program's descriptor 3.
  explicit Process(const std::vector<std::string>& command, const Descriptor& socket = {});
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

 private:
  void drain();

  pid_t guard_ = -1;
  std::optional<int> status_;
  Descriptor lifeline_;
  Descriptor output_;
  std::string log_;
};

// As in "crashed (Segmentation fault)" or "exited with status 1".
std::string exit_text(int status);

// A new folder that is removed with all that is in it, unless it has been moved away.
class Scratch {
 public:
  // In the system's folder for temporary files, unless another is given.
  explicit Scratch(const fs::path& parent = {});
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
  pid_t guard_ = -1;
  Descriptor lifeline_;
};

}  // namespace twinrun
