#include "execution/remembered_runs.h"

#include <mutex>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/arrays.h"
#include "formats/digest.h"

namespace twinrun {
namespace {

constexpr size_t most_remembered_bytes = size_t{512} << 20;

class RunMemory {
 public:
  Tensors recall(const std::string& key, const std::function<Tensors()>& run) {
    std::unique_lock lock(mutex_);
    if (const auto found = outputs_.find(key); found != outputs_.end()) return found->second;
    lock.unlock();
    Tensors outputs = run();
    lock.lock();
    for (const NamedTensor& each : outputs) bytes_ += each.tensor.nbytes();
    if (bytes_ > most_remembered_bytes) return outputs;
    // The worker's reply may lie in memory that it shares.
    for (NamedTensor& each : outputs) each.tensor = copy(each.tensor);
    return outputs_[key] = outputs;
  }

 private:
  std::mutex mutex_;
  std::map<std::string, Tensors> outputs_;
  size_t bytes_ = 0;
};

class RememberingSession : public Session {
 public:
  RememberingSession(std::unique_ptr<Session> session, std::string model, std::shared_ptr<RunMemory> memory)
      : session_(std::move(session)), model_(std::move(model)), memory_(std::move(memory)) {}

  const SessionInfo& info() const override { return session_->info(); }

  Tensors run(const Tensors& inputs) override {
    std::string key = model_;
    for (const NamedTensor& each : inputs) key += fmt::format(" {:?} {}", each.name, sha256(Tensors{each}));
    key = sha256_of_text(key);
    // Some checks ask twice, to see whether the answer stays the same.
    return memory_->recall(fmt::format("{} {}", key, times_asked_[key]++), [&] { return session_->run(inputs); });
  }

  Tensors step(const Tensors& inputs, const std::vector<StateLink>& links) override {
    return session_->step(inputs, links);
  }
  void reset() override { session_->reset(); }
  Tensors weights(const Tensors& inputs, std::optional<size_t> index) override {
    return session_->weights(inputs, index);
  }

 private:
  std::unique_ptr<Session> session_;
  std::string model_;
  std::shared_ptr<RunMemory> memory_;
  std::map<std::string, size_t> times_asked_;
};

class RememberingBackend : public Backend {
 public:
  explicit RememberingBackend(std::shared_ptr<Backend> backend) : backend_(std::move(backend)) {}

  Capabilities capabilities() const override { return backend_->capabilities(); }

  std::unique_ptr<Session> load(const LoadRequest& request) override {
    // The same variant of a model gets a new file each time.
    const std::string model = fs::is_regular_file(request.model) ? sha256(request.model) : request.model.string();
    return std::make_unique<RememberingSession>(backend_->load(request), fmt::format("{} {}", model, request.overrides),
                                                memory_);
  }

 private:
  std::shared_ptr<Backend> backend_;
  std::shared_ptr<RunMemory> memory_ = std::make_shared<RunMemory>();
};

}  // namespace

std::shared_ptr<Backend> with_remembered_runs(std::shared_ptr<Backend> backend) {
  return std::make_shared<RememberingBackend>(std::move(backend));
}

}  // namespace twinrun
