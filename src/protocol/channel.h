// The wire between twinrun and a worker. docs/protocol.md describes it; python/twinrun/workers/wire.py mirrors it.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "core/file.h"
#include "twinrun/backend.h"

namespace twinrun {

inline constexpr int protocol_version = 1;
// Where a worker finds its end of the socket.
inline constexpr int worker_socket_fd = 3;

// Requests are "hello", "load" and "run"; replies are "ok" and "error".
struct Message {
  std::string type;
  std::string text;             // load: the model's path. error: the reason.
  std::string stage;            // error: if it knows better than the request does.
  std::string log;              // error: from a server whose output twinrun cannot see.
  bool bad_input = false;       // error: the user's mistake, not the runtime's.
  std::vector<Option> options;  // load
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  SessionInfo info;                  // The reply to hello and to load.
  Tensors tensors;                   // run, and its reply.
  bool released = false;             // A request: nothing reads the memory of the last reply any more.
  bool sender_reads_repeat = false;  // Of a message that came.
};

class Channel {
 public:
  // Called when the socket is not ready for `events` (as in poll). It returns when it is, or throws.
  using Wait = std::function<void(int fd, short events)>;

  explicit Channel(Descriptor socket, Wait wait = {});

  // For a worker, which may be sent a part of a data file in place of sealed memory.
  void accept_any_file() { any_file_ = true; }

  // False if the other end has gone.
  bool send(const Message& message);
  // Nothing if the other end has gone. Throws on bytes that are no message. The tensors are read-only.
  std::optional<Message> receive();

 private:
  bool read_exactly(char* out, size_t count, Descriptor& memory);

  Descriptor socket_;
  Wait wait_;
  bool may_repeat_ = false;
  bool any_file_ = false;
};

}  // namespace twinrun
