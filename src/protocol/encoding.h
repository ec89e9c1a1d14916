// A message as JSON, with its tensors in a block of shared memory.
#pragma once

#include "protocol/channel.h"

namespace twinrun {

struct Encoded {
  std::string json;
  Descriptor memory;  // Sealed; closed if no tensor has any bytes.
};

// `may_repeat` if the reader has said that it understands the short form of tensors that are alike.
Encoded encode(const Message& message, bool may_repeat = false);
// With `any_file` the memory need not be sealed.
Message decode(const Encoded& encoded, bool any_file = false);

}  // namespace twinrun
