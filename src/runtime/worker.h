// Talks to worker processes, and wraps them as a Backend.
#pragma once

#include "protocol/channel.h"
#include "protocol/reply_memory.h"
#include "runtime/process.h"

namespace twinrun {

// The connection to one worker, which answers one request at a time.
class Worker {
 public:
  Worker(const std::vector<std::string>& command, const WorkerLimits& limits);
  // Connects to a server that is already running, such as the Python program that started twinrun.
  Worker(const fs::path& socket_path, double timeout_s);

  // Sends a request and returns the reply. If the worker reports an error, crashes, times out or breaks the protocol,
  // this throws Error with `stage` and the tail of the worker's output.
  Message ask(Message request, const std::string& stage);
  // False after a crash, a timeout or a broken reply. A worker that reported an error is still alive.
  bool is_alive() const { return alive_; }

 private:
  double timeout_s_;
  Deadline deadline_;
  bool alive_ = true;
  bool has_loaded_ = false;
  std::optional<Process> process_;
  std::optional<Channel> channel_;
  ReplyWatch last_reply_;
};

// A back end that keeps one worker for each open session, and reuses the idle ones.
std::shared_ptr<Backend> make_worker_backend(std::function<std::unique_ptr<Worker>()> start,
                                             std::vector<Option> options, Capabilities capabilities);

}  // namespace twinrun
