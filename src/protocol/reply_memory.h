// Lets a series of large replies reuse one block of memory, because getting new pages costs several times as much as
// filling them.
#pragma once

#include "core/shared_memory.h"

namespace twinrun {

// Tracks, on twinrun's side, whether any tensor still refers to the memory of the last reply.
class ReplyWatch {
 public:
  // Must be called for every reply, before any of its tensors is passed on.
  void watch(Tensors& reply);
  // Always false after a small reply, whose memory is not worth reusing.
  bool is_released() const { return is_large_ && in_use_.expired(); }

 private:
  bool is_large_ = false;
  std::weak_ptr<const void> in_use_;
};

// Holds, on the worker's side, the block that large replies are copied into.
class ReplyMemory {
 public:
  // Must be called for every reply. If the last reply was not released, its block is never written again.
  Tensors place(Tensors reply, bool last_is_released);

 private:
  BlockPool blocks_;
};

}  // namespace twinrun
