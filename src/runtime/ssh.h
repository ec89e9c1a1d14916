// Another machine, as the user's own ssh reaches it.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "runtime/process.h"

namespace twinrun {

// Throws unless ssh can only take the text for a destination. A ProxyCommand would hand it to a shell.
void check_host_name(const std::string& name);

// One connection to a machine, which all commands share, so that the user logs in once. It is opened with the first
// command, and again after it was lost, and it closes when twinrun ends. All methods are thread-safe.
class SshHost {
 public:
  static SshHost& named(const std::string& name);
  explicit SshHost(std::string name) : name_(std::move(name)) {}

  const std::string& name() const { return name_; }

  // Starts a command line there, with `stream` as its standard input and output. The process that is returned has the
  // command's standard error and exit status, and the status 255 if the connection fails. Throws if the login does.
  std::unique_ptr<Process> start(const std::string& command_line, const Descriptor& stream, const WorkerLimits& limits);
  // The last that ssh has said of the connection, once it has been lost.
  std::string reason_for_loss();

  // Held while files are sent, so that two workers do not both fetch one model.
  std::mutex& sending() { return sending_; }

  // Records a failure of the machine or of the way to it, as opposed to one of a runtime.
  void note_failure(const Failure& failure);
  std::optional<Failure> failure_since(Deadline start);

  // Its system and processor. Empty until a worker there has told them.
  std::string machine();
  void note_machine(const std::string& text);

 private:
  std::vector<std::string> ssh_command(bool may_ask, const std::vector<std::string>& options) const;
  void connect(double timeout_s);

  std::string name_;
  std::mutex mutex_;
  std::mutex sending_;
  std::optional<Scratch> socket_folder_;
  Descriptor socket_folder_fd_;
  std::optional<Process> connection_;
  std::optional<std::pair<Deadline, Failure>> last_failure_;
  std::string machine_;
};

// The last lines of what ssh or a command printed, as a part of a sentence.
std::string last_words(const std::string& log);

}  // namespace twinrun
