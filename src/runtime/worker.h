// Talks to worker processes, and wraps them as a Backend.
#pragma once

#include "runtime/transport.h"

namespace twinrun {

// The connection to one worker, which answers one request at a time.
class Worker {
 public:
  Worker(std::unique_ptr<Transport> transport, double timeout_s)
      : transport_(std::move(transport)), timeout_s_(timeout_s) {}
  // Starts a worker on this machine.
  Worker(const std::vector<std::string>& command, const WorkerLimits& limits)
      : Worker(start_local_worker(command, limits.memory_bytes), limits.timeout_s) {}

  // Sends a request and returns the reply. If the worker reports an error, crashes, times out or breaks the protocol,
  // this throws Error with `stage` and the tail of the worker's output.
  Message ask(Message request, const std::string& stage);
  // Asks as above, after it has brought the model's files within the worker's reach.
  SessionInfo load(Message request);
  // What is told of a worker's progress, which it reports only if its load has asked for that.
  void on_progress(std::function<void(size_t, size_t)> progress) { progress_ = std::move(progress); }
  // False after a crash, a timeout or a broken reply. A worker that reported an error is still alive.
  bool is_alive() const { return alive_ && transport_->is_open(); }

 private:
  std::unique_ptr<Transport> transport_;
  double timeout_s_;
  std::function<void(size_t, size_t)> progress_;
  bool alive_ = true;
  bool has_loaded_ = false;
};

// A back end that keeps one worker for each open session, and reuses the idle ones.
std::shared_ptr<Backend> make_worker_backend(std::function<std::unique_ptr<Worker>()> start,
                                             std::vector<Option> options, Capabilities capabilities);

}  // namespace twinrun
