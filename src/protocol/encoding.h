// A message as JSON, with its tensors in a block of shared memory.
#pragma once

#include "protocol/channel.h"

namespace twinrun {

struct Encoded {
  std::string json;
  Descriptor memory;  // Sealed; closed if no tensor has any bytes.
};

Encoded encode(const Message& message);
Message decode(const Encoded& encoded);

}  // namespace twinrun
