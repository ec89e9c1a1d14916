// The messages between twinrun and a worker, and the socket that carries them. docs/protocol.md describes the protocol,
// and python/twinrun/workers/wire.py implements it in Python.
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

// A request ("hello", "load", "run", or one of those in requests.h) or a reply ("ok" or "error"). A comment that starts
// with a type of message says that the field is for that type.
struct Message {
  std::string type;
  std::string text;             // load: the model's path. error: the reason.
  std::string stage;            // error: the stage that failed, if it is not the one that the request implies.
  std::string log;              // error: the log of a server whose output twinrun cannot see.
  bool bad_input = false;       // error: the user's mistake, not the runtime's.
  std::vector<Option> options;  // load
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  SessionInfo info;                  // The reply to hello and to load.
  Tensors tensors;                   // run, and its reply.
  bool released = false;             // In a request: the worker may reuse the memory of its last reply.
  bool sender_reads_repeat = false;  // In a received message: its sender understands `repeat`.
};

// One end of the socket. It sends and receives whole messages.
class Channel {
 public:
  // Called when the socket is not ready for `events` (as in poll). It must wait until the socket is ready, or throw.
  using Wait = std::function<void(int fd, short events)>;

  explicit Channel(Descriptor socket, Wait wait = {});

  // Accepts tensors in any file, not only in sealed memory. Workers need this to map rows of a dataset.
  void accept_any_file() { any_file_ = true; }

  // Returns false if the other end is closed.
  bool send(const Message& message);
  // Returns nullopt if the other end is closed, and throws on a malformed message. The tensors are read-only.
  std::optional<Message> receive();

 private:
  bool read_exactly(char* out, size_t count, Descriptor& memory);

  Descriptor socket_;
  Wait wait_;
  bool may_repeat_ = false;
  bool any_file_ = false;
};

}  // namespace twinrun
