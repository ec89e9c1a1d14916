// A message as JSON, with its tensors in a block of shared memory.
#pragma once

#include <array>

#include "core/json.h"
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

// A message without its tensors.
Json fields_of(const Message& message);
Message message_from(const Json& json);

// On the wire, a message's JSON comes after a prefix that gives its length.
using FramePrefix = std::array<char, 8>;
std::string framed(const std::string& json);
// Throws if the bytes are no such prefix.
size_t framed_length(const FramePrefix& prefix);

}  // namespace twinrun
