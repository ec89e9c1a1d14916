#include "common/serve.h"

#include <cstdio>

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include "core/fail.h"
#include "protocol/reply_memory.h"
#include "protocol/requests.h"

namespace twinrun {
namespace {

// Exits on a malformed message, since there is no way to find where the next one starts.
std::optional<Message> next_request(Channel& channel) {
  try {
    return channel.receive();
  } catch (const Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    _exit(1);
  }
}

}  // namespace

Library::Library(std::string path) : path_(std::move(path)), handle_(dlopen(path_.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) fail_runtime("cannot load the library: {}", dlerror());
}

void* Library::symbol(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) fail_runtime("{} has no function {}: it is another library, or too old", path_, name);
  return address;
}

int serve(int argc, char** argv, const std::function<std::unique_ptr<Runtime>(const std::string& library)>& open) {
  if (argc != 2 || fcntl(worker_socket_fd, F_SETFD, FD_CLOEXEC) != 0) {
    std::fputs("This program is started by twinrun, and is of no use alone.\n", stderr);
    return 2;
  }
  Channel channel{Descriptor(worker_socket_fd)};
  channel.accept_any_file();
  std::unique_ptr<Runtime> runtime;
  std::unique_ptr<Session> session;
  ReplyMemory memory;
  while (const auto request = next_request(channel)) {
    Message reply{.type = "ok"};
    try {
      if (!runtime) runtime = open(argv[1]);
      if (request->type == "hello") {
        reply.info = runtime->describe();
      } else if (request->type == "run" && session) {
        reply.tensors = session->run(request->tensors);
      } else if (request->type == "load") {
        session.reset();
        session = runtime->load(*request);
        reply.info = session->info();
      } else if (auto tensors = session ? answer(*session, *request) : std::nullopt) {
        reply.tensors = std::move(*tensors);
      } else {
        fail_runtime("unexpected request '{}'", request->type);
      }
    } catch (const Error& error) {
      reply = {.type = "error", .text = error.what(), .bad_input = error.failure().kind == ErrorKind::input};
    } catch (const std::exception& error) {
      reply = {.type = "error", .text = error.what()};
    }
    if (!runtime) reply.stage = "start";
    reply.tensors = memory.place(std::move(reply.tensors), request->released);
    if (!channel.send(reply)) break;
  }
  // Exit without running destructors, since the runtimes' teardown is slow and sometimes crashes.
  _exit(0);
}

}  // namespace twinrun
