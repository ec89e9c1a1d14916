#include "runtime/worker.h"

#include <algorithm>
#include <mutex>

#include "core/arrays.h"
#include "core/fail.h"
#include "protocol/requests.h"

namespace twinrun {
namespace {

// The workers of one back end whose sessions have ended, and which can load another model.
class IdleWorkers {
 public:
  std::unique_ptr<Worker> take() {
    const std::scoped_lock lock(mutex_);
    std::erase_if(workers_, [](const auto& worker) { return !worker->is_alive(); });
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
    // The request is divided evenly among its runs.
    const auto has_other_count = [&](const Tensors& each) { return each.size() != inputs.front().size(); };
    if (inputs.size() < 2 || std::ranges::any_of(inputs, has_other_count)) return Session::run_all(inputs);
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

  Tensors weights(const Tensors& inputs, std::optional<size_t> index) override {
    Message request{.type = "weights", .tensors = inputs};
    if (index) request.options = {{"index", std::to_string(*index)}};
    return worker_->ask(std::move(request), "run").tensors;
  }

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
                    .text = request.model,
                    .options = options_,
                    .input_names = request.input_names,
                    .output_names = request.output_names};
    message.options.insert(message.options.end(), request.overrides.begin(), request.overrides.end());
    if (request.temporary) message.options.emplace_back("cache", "off");
    if (request.progress) message.options.emplace_back("progress", "on");
    worker->on_progress(request.progress);
    SessionInfo info;
    try {
      info = worker->load(message);
    } catch (const Error&) {
      idle_->put_back(std::move(worker));  // A worker that merely rejected this model can load the next.
      throw;
    }
    return std::make_unique<WorkerSession>(std::move(worker), std::move(info), request.is_large ? nullptr : idle_);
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

SessionInfo Worker::load(Message request) {
  // What an earlier model printed says nothing about this one.
  if (std::exchange(has_loaded_, true) && transport_->process() != nullptr) transport_->process()->forget_log();
  transport_->deliver_files(request, [this](Message each) { return ask(std::move(each), "load"); });
  return ask(std::move(request), "load").info;
}

Message Worker::ask(Message request, const std::string& stage) {
  Failure failure{.kind = ErrorKind::runtime, .stage = stage};
  if (!alive_) {
    failure.message = "the worker has ended";
    throw Error(failure);
  }
  try {
    auto reply = transport_->exchange(std::move(request), deadline_in(timeout_s_));
    while (reply && reply->type == "progress" && progress_) {
      const std::span<const int64_t> counts = at(reply->tensors, "done_and_total").values<int64_t>();
      if (counts.size() == 2) progress_(static_cast<size_t>(counts[0]), static_cast<size_t>(counts[1]));
      reply = transport_->exchange({.type = "continue"}, deadline_in(timeout_s_));
    }
    if (reply && reply->type == "ok") return std::move(*reply);
    if (reply && reply->type != "error") fail_runtime("a reply of type '{}' came", reply->type);
    alive_ = reply.has_value();
    if (reply) {
      failure.kind = reply->bad_input ? ErrorKind::input : ErrorKind::runtime;
      failure.message = reply->text;
      failure.log = reply->log;
      if (!reply->stage.empty()) failure.stage = reply->stage;
    } else {
      failure = transport_->loss();
      failure.stage = stage;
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
  if (Process* process = transport_->process()) {
    if (!alive_) process->end();
    failure.log.insert(0, process->log());
  }
  throw Error(failure);
}

std::shared_ptr<Backend> make_worker_backend(std::function<std::unique_ptr<Worker>()> start,
                                             std::vector<Option> options, Capabilities capabilities) {
  return std::make_shared<WorkerBackend>(std::move(start), std::move(options), std::move(capabilities));
}

}  // namespace twinrun
