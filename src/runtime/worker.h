// One worker process, and the requests to it.
#pragma once

#include "protocol/channel.h"
#include "protocol/reply_memory.h"
#include "runtime/process.h"

namespace twinrun {

class Worker {
 public:
  Worker(const std::vector<std::string>& command, const WorkerLimits& limits);
  // Connects to a server that is already running, such as the Python program that started twinrun.
  Worker(const fs::path& socket_path, double timeout_s);

  // Throws Error, with `stage` and the tail of the worker's output, if it refuses, crashes, hangs or talks nonsense.
  Message ask(Message request, const std::string& stage);
  // False once it has done anything but answer or refuse.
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
