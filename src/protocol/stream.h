// The protocol on a byte stream, as ssh gives one: the bytes of a message's tensors follow it.
// python/twinrun/workers/stream.py is the other end.
#pragma once

#include "protocol/channel.h"

namespace twinrun {

// twinrun's end of the stream. As with Channel, false or nullopt says that the other end is closed.
class StreamChannel {
 public:
  StreamChannel(Descriptor socket, Channel::Wait wait) : socket_(std::move(socket)), wait_(std::move(wait)) {}

  bool send(const Message& message);
  // Throws on a malformed message.
  std::optional<Message> receive();

  // For what precedes the first message.
  bool write(std::string_view bytes);
  bool skip_past(std::string_view marker);

 private:
  bool read(void* out, size_t count);

  Descriptor socket_;
  Channel::Wait wait_;
};

}  // namespace twinrun
