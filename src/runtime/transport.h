// How messages, tensors and files reach a worker: through shared memory on this machine, and over ssh on another.
#pragma once

#include "protocol/channel.h"
#include "runtime/process.h"

namespace twinrun {

struct TimedOut : std::exception {};

// The way to one worker. Destroying it ends a worker that it has started.
class Transport {
 public:
  // Sends a request and returns its reply, or throws Error.
  using Ask = std::function<Message(Message)>;

  virtual ~Transport() = default;

  // Returns nullopt if the worker is gone. Throws TimedOut, or Error on a malformed reply.
  virtual std::optional<Message> exchange(Message request, Deadline deadline) = 0;
  // Lets the worker read the files that a load request names, and gives them the names that it knows them by.
  virtual void deliver_files(Message& load, const Ask& ask);
  // Why the worker is gone.
  virtual Failure loss();
  // False if the worker is known to be out of reach.
  virtual bool is_open() { return true; }
  // The process here whose output is the worker's. Null if there is none.
  virtual Process* process() { return nullptr; }
};

// Starts a worker on this machine.
std::unique_ptr<Transport> start_local_worker(const std::vector<std::string>& command, uint64_t memory_bytes);
// Connects to a server that is already running, such as the Python program that started twinrun.
std::unique_ptr<Transport> connect_to_server(const fs::path& socket_path);

// Two connected stream sockets.
std::pair<Descriptor, Descriptor> make_socket_pair();

}  // namespace twinrun
