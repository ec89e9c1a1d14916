#include "runtime/worker.h"

#include <array>
#include <mutex>

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "core/fail.h"
#include "protocol/requests.h"

namespace twinrun {
namespace {

// A worker that closes its socket is usually dying, and its exit status tells why.
constexpr double exit_wait_s = 2;

struct TimedOut : std::exception {};

// The workers of one back end whose sessions have ended, and which can load another model.
class IdleWorkers {
 public:
  std::unique_ptr<Worker> take() {
    const std::scoped_lock lock(mutex_);
    if (workers_.empty()) return nullptr;
    auto worker = std::move(workers_.back());
    workers_.pop_back();
    return worker;
  }

  void put_back(std::unique_ptr<Worker> worker) {
    const std::scoped_lock lock(mutex_);
    if (worker->is_alive() && workers_.size() < most_idle) workers_.push_back(std::move(worker));
  }

 private:
  // Few are kept, because an idle worker still holds its last model in memory.
  static constexpr size_t most_idle = 2;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Worker>> workers_;
};

class WorkerSession : public Session {
 public:
  WorkerSession(std::unique_ptr<Worker> worker, SessionInfo info, std::weak_ptr<IdleWorkers> idle)
      : worker_(std::move(worker)), info_(std::move(info)), idle_(std::move(idle)) {}
  ~WorkerSession() override {
    if (const auto idle = idle_.lock()) idle->put_back(std::move(worker_));
  }

  const SessionInfo& info() const override { return info_; }
  Tensors run(const Tensors& inputs) override {
    return worker_->ask({.type = "run", .tensors = inputs}, "run").tensors;
  }
  std::vector<Tensors> run_all(const std::vector<Tensors>& inputs) override {
    if (inputs.size() < 2) return Session::run_all(inputs);
    return outputs_from(worker_->ask(run_all_request(inputs), "run").tensors, inputs.size());
  }
  Timing time(const Tensors& inputs, const TimingRequest& request) override {
    return timing_from(worker_->ask(time_request(inputs, request), "run").tensors);
  }
  std::vector<LayerTime> profile(const Tensors& inputs, size_t runs) override {
    return layer_times_from(worker_->ask(profile_request(inputs, runs), "run").tensors);
  }
  Tensors step(const Tensors& inputs, const std::vector<StateLink>& links) override {
    return worker_->ask(step_request(inputs, links), "run").tensors;
  }
  void reset() override { worker_->ask({.type = "reset"}, "run"); }

 private:
  std::unique_ptr<Worker> worker_;
  SessionInfo info_;
  std::weak_ptr<IdleWorkers> idle_;
};

class WorkerBackend : public Backend {
 public:
  WorkerBackend(std::function<std::unique_ptr<Worker>()> start, std::vector<Option> options, Capabilities capabilities)
      : start_(std::move(start)), options_(std::move(options)), capabilities_(std::move(capabilities)) {
    capabilities_.runs_in_worker = true;
  }

  Capabilities capabilities() const override { return capabilities_; }

  std::unique_ptr<Session> load(const LoadRequest& request) override {
    std::unique_ptr<Worker> worker = request.new_process ? nullptr : idle_->take();
    if (!worker) worker = start();
    Message message{.type = "load",
                    .text = fs::absolute(request.model),
                    .options = options_,
                    .input_names = request.input_names,
                    .output_names = request.output_names};
    message.options.insert(message.options.end(), request.overrides.begin(), request.overrides.end());
    if (request.temporary) message.options.emplace_back("cache", "off");
    SessionInfo info;
    try {
      info = worker->ask(message, "load").info;
    } catch (const Error&) {
      idle_->put_back(std::move(worker));  // A worker that merely rejected this model can load the next.
      throw;
    }
    return std::make_unique<WorkerSession>(std::move(worker), std::move(info), idle_);
  }

 private:
  // Failures get the stage "start", so that a missing runtime is not mistaken for one that rejected the model.
  std::unique_ptr<Worker> start() const {
    try {
      return start_();
    } catch (const Error& error) {
      Failure failure = error.failure();
      failure.stage = "start";
      throw Error(failure);
    }
  }

  std::function<std::unique_ptr<Worker>()> start_;
  std::vector<Option> options_;
  Capabilities capabilities_;
  std::shared_ptr<IdleWorkers> idle_ = std::make_shared<IdleWorkers>();
};

}  // namespace

Worker::Worker(const std::vector<std::string>& command, const WorkerLimits& limits) : timeout_s_(limits.timeout_s) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail_runtime("cannot make a socket: {}", system_reason());
  Descriptor ours(ends[0]);
  Process& process = process_.emplace(command, Descriptor(ends[1]), limits.memory_bytes);
  channel_.emplace(std::move(ours), [this, &process](int fd, short events) {
    if (!process.wait_for(fd, events, deadline_)) throw TimedOut();
  });
}

Worker::Worker(const fs::path& socket_path, double timeout_s) : timeout_s_(timeout_s) {
  Descriptor ours(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_un address{.sun_family = AF_UNIX};
  socket_path.native().copy(address.sun_path, sizeof address.sun_path - 1);
  if (connect(ours.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    fail_runtime("cannot reach the Python program at {}: {}", socket_path.string(), system_reason());
  }
  channel_.emplace(std::move(ours), [this](int fd, short events) {
    pollfd watched{.fd = fd, .events = events};
    while (poll(&watched, 1, 100) <= 0) {
      if (std::chrono::steady_clock::now() >= deadline_) throw TimedOut();
    }
  });
}

Message Worker::ask(Message request, const std::string& stage) {
  Failure failure{.kind = ErrorKind::runtime, .stage = stage};
  if (!alive_) {
    failure.message = "the worker has ended";
    throw Error(failure);
  }
  // What an earlier model printed says nothing about this one.
  if (process_ && request.type == "load" && std::exchange(has_loaded_, true)) process_->forget_log();
  deadline_ = deadline_in(timeout_s_);
  request.released = last_reply_.is_released();
  try {
    auto reply = channel_->send(request) ? channel_->receive() : std::nullopt;
    if (reply) last_reply_.watch(reply->tensors);
    if (reply && reply->type == "ok") return std::move(*reply);
    if (reply && reply->type != "error") fail_runtime("a reply of type '{}' came", reply->type);
    alive_ = reply.has_value();
    if (reply) {
      failure.kind = reply->bad_input ? ErrorKind::input : ErrorKind::runtime;
      failure.message = reply->text;
      failure.log = reply->log;
      if (!reply->stage.empty()) failure.stage = reply->stage;
    } else {
      const Failure exit_failure = process_ && process_->wait_for_exit(deadline_in(exit_wait_s))
                                       ? process_->exit_failure()
                                       : Failure{.message = "closed its socket"};
      failure.message = "the worker " + exit_failure.message;
      failure.how = exit_failure.how.empty() ? "crash" : exit_failure.how;
    }
  } catch (const TimedOut&) {
    alive_ = false;
    failure.how = "timeout";
    failure.message =
        fmt::format("the worker gave no answer in {:g} s. If it is only slow, raise --timeout", timeout_s_);
  } catch (const Error& error) {
    alive_ = false;
    failure.how = "crash";
    failure.message = fmt::format("the worker sent garbage: {}", error.what());
  }
  if (process_ && !alive_) process_->end();
  if (process_) failure.log.insert(0, process_->log());
  throw Error(failure);
}

std::shared_ptr<Backend> make_worker_backend(std::function<std::unique_ptr<Worker>()> start,
                                             std::vector<Option> options, Capabilities capabilities) {
  return std::make_shared<WorkerBackend>(std::move(start), std::move(options), std::move(capabilities));
}

}  // namespace twinrun
