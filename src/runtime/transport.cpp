#include "runtime/transport.h"

#include <array>

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "core/fail.h"
#include "protocol/reply_memory.h"

namespace twinrun {
namespace {

// A worker that closes its socket is usually dying, and its exit status tells why.
constexpr double exit_wait_s = 2;
constexpr int server_poll_ms = 100;

// A Unix socket, over which tensors travel as shared memory.
class LocalTransport : public Transport {
 public:
  // The process is null for a server that twinrun did not start.
  LocalTransport(Descriptor socket, std::unique_ptr<Process> process)
      : process_(std::move(process)), channel_(std::move(socket), [this](int fd, short events) { wait(fd, events); }) {}

  std::optional<Message> exchange(Message request, Deadline deadline) override {
    deadline_ = deadline;
    request.released = last_reply_.is_released();
    auto reply = channel_.send(request) ? channel_.receive() : std::nullopt;
    if (reply) last_reply_.watch(reply->tensors);
    return reply;
  }

  Process* process() override { return process_.get(); }

 private:
  void wait(int fd, short events) {
    if (process_ && !process_->wait_for(fd, events, deadline_)) throw TimedOut();
    pollfd watched{.fd = fd, .events = events};
    while (!process_ && poll(&watched, 1, server_poll_ms) <= 0) {
      if (std::chrono::steady_clock::now() >= deadline_) throw TimedOut();
    }
  }

  std::unique_ptr<Process> process_;
  Channel channel_;
  Deadline deadline_;
  ReplyWatch last_reply_;
};

}  // namespace

void Transport::deliver_files(Message& load, const Ask& /*ask*/) { load.text = fs::absolute(load.text); }

Failure Transport::loss() {
  Failure failure = process() != nullptr && process()->wait_for_exit(deadline_in(exit_wait_s))
                        ? process()->exit_failure()
                        : Failure{.kind = ErrorKind::runtime, .message = "closed its socket"};
  failure.message.insert(0, "the worker ");
  if (failure.how.empty()) failure.how = "crash";
  return failure;
}

std::pair<Descriptor, Descriptor> make_socket_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail_runtime("cannot make a socket: {}", system_reason());
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

std::unique_ptr<Transport> start_local_worker(const std::vector<std::string>& command, uint64_t memory_bytes) {
  auto [ours, theirs] = make_socket_pair();
  return std::make_unique<LocalTransport>(std::move(ours), std::make_unique<Process>(command, theirs, memory_bytes));
}

std::unique_ptr<Transport> connect_to_server(const fs::path& socket_path) {
  Descriptor ours(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_un address{.sun_family = AF_UNIX};
  socket_path.native().copy(address.sun_path, sizeof address.sun_path - 1);
  if (connect(ours.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    fail_runtime("cannot reach the Python program at {}: {}", socket_path.string(), system_reason());
  return std::make_unique<LocalTransport>(std::move(ours), nullptr);
}

}  // namespace twinrun
