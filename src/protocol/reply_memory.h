// A stream of large replies goes through one block of memory, since new pages cost several times what filling them
// does.
#pragma once

#include "core/shared_memory.h"

namespace twinrun {

// twinrun's end: it knows when nothing refers to the last reply any more.
class ReplyWatch {
 public:
  // For every reply, before any of its tensors is handed on.
  void watch(Tensors& reply);
  // Never of a small reply, which is not worth the reuse.
  bool is_released() const { return is_large_ && in_use_.expired(); }

 private:
  bool is_large_ = false;
  std::weak_ptr<const void> in_use_;
};

// The worker's end.
class ReplyMemory {
 public:
  // For every reply. Memory that was not released is left to its reader for good.
  Tensors place(Tensors reply, bool last_is_released);

 private:
  BlockPool blocks_;
};

}  // namespace twinrun
