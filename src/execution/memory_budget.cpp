#include "execution/memory_budget.h"

#include <algorithm>
#include <fstream>

namespace twinrun {
namespace {

// The rest is left for tensors, and for the runtimes themselves.
constexpr double share_for_models = 0.8;

uint64_t free_memory() {
  uint64_t bytes = UINT64_MAX;
  std::ifstream machine("/proc/meminfo");
  for (std::string word; machine >> word;) {
    if (uint64_t kilobytes = 0; word == "MemAvailable:" && machine >> kilobytes) bytes = kilobytes * 1024;
  }
  // Without a limit, the file says "max".
  if (uint64_t limit = 0; std::ifstream("/sys/fs/cgroup/memory.max") >> limit) bytes = std::min(bytes, limit);
  return bytes;
}

}  // namespace

class MemoryBudget::BudgetedSession : public Session {
  template <typename Call>
  auto use(const Call& call) {
    budget_->acquire(tenant_);
    const auto release = [this](Tenant* tenant) { budget_->release(*tenant); };
    const std::unique_ptr<Tenant, decltype(release)> turn(&tenant_, release);
    if (!tenant_.session) tenant_.session = load_();
    return call(*tenant_.session);
  }

 public:
  BudgetedSession(std::shared_ptr<MemoryBudget> budget, uint64_t bytes, Load load)
      : budget_(std::move(budget)), load_(std::move(load)), tenant_{.bytes = bytes} {}
  ~BudgetedSession() override { budget_->remove(tenant_); }

  void load() {
    info_ = use([](const Session& session) { return session.info(); });
  }

  const SessionInfo& info() const override { return info_; }
  Tensors run(const Tensors& inputs) override {
    return use([&](Session& session) { return session.run(inputs); });
  }
  std::vector<Tensors> run_all(const std::vector<Tensors>& inputs) override {
    return use([&](Session& session) { return session.run_all(inputs); });
  }
  Timing time(const Tensors& inputs, const TimingRequest& request) override {
    return use([&](Session& session) { return session.time(inputs, request); });
  }
  std::vector<LayerTime> profile(const Tensors& inputs, size_t runs) override {
    return use([&](Session& session) { return session.profile(inputs, runs); });
  }
  Tensors weights(const Tensors& inputs, std::optional<size_t> index) override {
    return use([&](Session& session) { return session.weights(inputs, index); });
  }
  Tensors step(const Tensors& inputs, const std::vector<StateLink>& links) override {
    return use([&](Session& session) {
      tenant_.holds_state = true;
      return session.step(inputs, links);
    });
  }
  void reset() override {
    use([](Session& session) { session.reset(); });
  }

 private:
  std::shared_ptr<MemoryBudget> budget_;
  Load load_;
  Tenant tenant_;
  SessionInfo info_;
};

std::unique_ptr<Session> MemoryBudget::open(uint64_t bytes, Load load) {
  auto session = std::make_unique<BudgetedSession>(shared_from_this(), bytes, std::move(load));
  session->load();
  return session;
}

bool MemoryBudget::is_short() const {
  const std::scoped_lock lock(mutex_);
  return is_short_;
}

void MemoryBudget::acquire(Tenant& tenant) {
  std::unique_lock lock(mutex_);
  const auto has_room = [&] {
    uint64_t used = tenant.bytes;
    for (const Tenant* each : loaded_) used += each->bytes;
    return used <= bytes_;
  };
  const bool is_loaded = loaded_.remove(&tenant) > 0;
  while (!is_loaded && !has_room()) {
    const auto idle =
        std::ranges::find_if(loaded_, [](const Tenant* each) { return !each->is_busy && !each->holds_state; });
    if (idle != loaded_.end()) {
      (*idle)->session.reset();
      loaded_.erase(idle);
      is_short_ = true;
    } else if (std::ranges::any_of(loaded_, &Tenant::is_busy)) {
      changed_.wait(lock);
    } else {
      break;
    }
  }
  tenant.is_busy = true;
  loaded_.push_back(&tenant);
}

void MemoryBudget::release(Tenant& tenant) {
  const std::scoped_lock lock(mutex_);
  tenant.is_busy = false;
  if (!tenant.session) loaded_.remove(&tenant);
  changed_.notify_all();
}

void MemoryBudget::remove(Tenant& tenant) {
  const std::scoped_lock lock(mutex_);
  loaded_.remove(&tenant);
  tenant.session.reset();
  changed_.notify_all();
}

std::shared_ptr<MemoryBudget> make_memory_budget(uint64_t limit) {
  const auto bytes = static_cast<double>(limit > 0 ? limit : free_memory());
  return std::make_shared<MemoryBudget>(static_cast<uint64_t>(bytes * share_for_models));
}

}  // namespace twinrun
