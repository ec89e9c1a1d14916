// Lets models take turns in memory when they do not fit in it together.
#pragma once

#include <condition_variable>
#include <list>
#include <mutex>

#include "twinrun/backend.h"

namespace twinrun {

// The memory for the loaded models of one job. To make room for a model, it unloads those that were used longest ago.
// While they all fit, it changes nothing. Any thread may use it.
class MemoryBudget : public std::enable_shared_from_this<MemoryBudget> {
 public:
  using Load = std::function<std::unique_ptr<Session>()>;

  explicit MemoryBudget(uint64_t bytes) : bytes_(bytes) {}

  // A session of a model that takes `bytes` when loaded. `load` is called now, and again whenever the session is used
  // after it has had to make room. A model that is larger than the whole budget is loaded alone.
  std::unique_ptr<Session> open(uint64_t bytes, Load load);

  uint64_t bytes() const { return bytes_; }
  // Whether a model has had to make room for another.
  bool is_short() const;

 private:
  class BudgetedSession;

  struct Tenant {
    uint64_t bytes = 0;
    std::unique_ptr<Session> session;
    bool is_busy = false;
    bool holds_state = false;  // Unloading it would lose that state.
  };

  // Waits until the tenant has room, and keeps others from unloading it until release().
  void acquire(Tenant& tenant);
  void release(Tenant& tenant);
  void remove(Tenant& tenant);

  uint64_t bytes_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Tenant*> loaded_;  // The one that was used longest ago comes first.
  bool is_short_ = false;
};

// The budget within `limit`, or with zero, within what this machine or container has free.
std::shared_ptr<MemoryBudget> make_memory_budget(uint64_t limit);

}  // namespace twinrun
