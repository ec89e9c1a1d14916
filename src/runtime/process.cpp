#include "runtime/process.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/fail.h"
#include "core/text.h"
#include "runtime/installation.h"

namespace twinrun {
namespace {

constexpr size_t log_tail_bytes = 4000;
constexpr int socket_fd = 3;
// The lifeline is a pipe whose write end only twinrun holds. The guard cleans up when it closes, for whatever reason.
constexpr int lifeline_fd = 4;
constexpr int over_memory_status = 250;  // The guard exits with this when the program passes its memory limit.

std::pair<Descriptor, Descriptor> make_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_runtime("cannot make a pipe: {}", system_reason());
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1, nullptr);
  std::ranges::transform(texts, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

std::vector<std::string> environment_with(const std::vector<std::string>& variables) {
  std::vector<std::string> all;
  for (char** entry = environ; *entry != nullptr; ++entry) all.emplace_back(*entry);
  for (const std::string& variable : variables) {
    std::erase_if(all, [name = variable.substr(0, variable.find('=') + 1)](const std::string& each) {
      return each.starts_with(name);
    });
    all.push_back(variable);
  }
  return all;
}

// Each pair in `placed` is a descriptor of this process and the number that it gets in the guard.
pid_t start_guard(std::vector<std::string> arguments, const std::vector<std::pair<int, int>>& placed,
                  const std::vector<std::string>& variables = {}) {
  arguments.insert(arguments.begin(), helper_folder() / "guard");
  const std::vector<char*> words = pointers_to(arguments);
  std::vector<std::string> environment = environment_with(variables);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  // The descriptors are first copied above all target numbers, so that one dup2 cannot close the source of another.
  std::vector<Descriptor> moved;
  moved.reserve(placed.size());
  for (const auto& [from, to] : placed) moved.emplace_back(fcntl(from, F_DUPFD_CLOEXEC, lifeline_fd + 1));
  for (int fd = 0; fd < lifeline_fd; ++fd) posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
  for (size_t i = 0; i < placed.size(); ++i)
    posix_spawn_file_actions_adddup2(&actions, moved[i].get(), placed[i].second);

  // The guard gets its own process group, so that it survives a signal to twinrun's group and can clean up.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t defaults;
  sigemptyset(&defaults);
  sigaddset(&defaults, SIGCHLD);
  sigaddset(&defaults, SIGPIPE);
  sigaddset(&defaults, SIGXFSZ);
  posix_spawnattr_setsigdefault(&attributes, &defaults);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF);

  pid_t pid = -1;
  errno = posix_spawn(&pid, words[0], &actions, &attributes, words.data(), pointers_to(environment).data());
  const std::string reason = errno == 0 ? "" : system_reason();
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  if (!reason.empty())
    fail_runtime("cannot start {}: {}. Set TWINRUN_LIBEXEC to the folder of twinrun's helpers", arguments[0], reason);
  return pid;
}

int reap(pid_t pid) {
  int status = 0;
  while (waitpid(pid, &status, 0) < 0 && errno == EINTR) {
  }
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

int milliseconds_until(Deadline deadline) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
  return static_cast<int>(std::clamp<int64_t>(left.count(), 0, 60'000));
}

fs::path new_folder(const fs::path& parent) {
  std::error_code missing;
  const fs::path folder = parent.empty() ? fs::temp_directory_path(missing) : parent;
  if (missing) fail_input("there is no folder for temporary files: {}. Set TMPDIR", missing.message());
  std::string name = fs::absolute(folder / (parent.empty() ? "twinrun-XXXXXX" : ".twinrun-XXXXXX"));
  if (mkdtemp(name.data()) == nullptr) fail_write(name);
  return name;
}

}  // namespace

Deadline deadline_in(double seconds) {
  const std::chrono::duration<double> span(std::min(seconds, 1e9));
  return std::chrono::steady_clock::now() + std::chrono::duration_cast<Deadline::duration>(span);
}

Process::Process(const std::vector<std::string>& command, const Descriptor& socket, uint64_t memory_bytes,
                 const ProcessSetup& setup)
    : memory_bytes_(memory_bytes) {
  auto [watched, lifeline] = make_pipe();
  auto [output, printed] = make_pipe();
  std::vector<std::pair<int, int>> placed = {
      {setup.standard_output < 0 ? printed.get() : setup.standard_output, STDOUT_FILENO},
      {printed.get(), STDERR_FILENO},
      {watched.get(), lifeline_fd}};
  if (socket.is_open()) placed.emplace_back(socket.get(), socket_fd);
  std::vector<std::string> arguments = {"run", std::to_string(memory_bytes)};
  arguments.insert(arguments.end(), command.begin(), command.end());
  guard_ = start_guard(arguments, placed, setup.variables);
  lifeline_ = std::move(lifeline);
  output_ = std::move(output);
  fcntl(output_.get(), F_SETFL, O_NONBLOCK);
}

void Process::drain() {
  std::array<char, 1 << 16> buffer;
  // Each call reads a bounded amount, so that a program that never stops printing cannot keep it past the deadline.
  for (int round = 0; round < 16 && output_.is_open(); ++round) {
    const ssize_t got = read(output_.get(), buffer.data(), buffer.size());
    if (got == 0) output_.close();
    if (got <= 0) return;
    log_.append(buffer.data(), static_cast<size_t>(got));
    if (log_.size() > log_tail_bytes) log_.erase(0, log_.size() - log_tail_bytes);
  }
}

bool Process::wait_for(int fd, short events, Deadline deadline) {
  do {
    std::array<pollfd, 2> watched = {{{fd, events, 0}, {output_.get(), POLLIN, 0}}};
    poll(watched.data(), watched.size(), milliseconds_until(deadline));
    if (watched[0].revents != 0) return true;
    drain();
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

std::optional<int> Process::wait_for_exit(Deadline deadline) {
  // The guard holds the read end of the lifeline. When it exits, poll reports an error on the write end.
  if (!status_ && wait_for(lifeline_.get(), 0, deadline)) end();
  return status_;
}

void Process::end() {
  if (status_) return;
  lifeline_.close();
  status_ = reap(guard_);
}

std::string Process::log() {
  drain();
  std::string text = log_;
  // Runtimes colour their messages even when no terminal shows them.
  for (size_t start = 0; (start = text.find("\x1b[", start)) != text.npos;) {
    const size_t end = text.find_first_not_of("0123456789;", start + 2);
    if (end != text.npos && text[end] == 'm') {
      text.erase(start, end + 1 - start);
    } else {
      ++start;
    }
  }
  return text;
}

void Process::forget_log() {
  drain();
  log_.clear();
}

Failure Process::exit_failure() const {
  const int status = status_.value_or(0);
  const int signal = status - 128;
  const auto failure = [](const char* how, const std::string& message) {
    return Failure{.kind = ErrorKind::runtime, .message = message, .how = how};
  };
  if (status == over_memory_status && memory_bytes_ > 0)
    return failure("memory",
                   fmt::format("passed its limit of {} of memory, which --memory sets", bytes_text(memory_bytes_)));
  if (signal == SIGKILL) return failure("crash", "was killed, perhaps for lack of memory");
  if (signal > 0 && signal < SIGRTMIN) return failure("crash", fmt::format("crashed ({})", strsignal(signal)));
  return failure("", status == 127 ? "could not be started" : fmt::format("exited with status {}", status));
}

CleanupCommand::CleanupCommand(const std::string& task, std::vector<std::string> arguments) {
  auto [watched, lifeline] = make_pipe();
  arguments.insert(arguments.begin(), task);
  guard_ = start_guard(arguments, {{watched.get(), lifeline_fd}});
  lifeline_ = std::move(lifeline);
}

CleanupCommand::~CleanupCommand() {
  lifeline_.close();
  reap(guard_);
}

Scratch::Scratch(const fs::path& parent) : path_(new_folder(parent)), removal_("remove", {path_.string()}) {}

}  // namespace twinrun
