// A message as JSON, with its tensors in a block of shared memory.
#pragma once

#include "protocol/channel.h"

namespace twinrun {

struct Encoded {
  std::string json;
  Descriptor memory;  // Holds the tensors' bytes. It is not open if they have none.
};

// Set `may_repeat` if the receiver understands `repeat`, which lists the tensors of identical runs only once.
Encoded encode(const Message& message, bool may_repeat = false);
// With `any_file` the memory need not be sealed.
Message decode(const Encoded& encoded, bool any_file = false);

}  // namespace twinrun
