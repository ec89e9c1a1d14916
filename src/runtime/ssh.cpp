#include "runtime/ssh.h"

#include <algorithm>
#include <cctype>

#include <fcntl.h>
#include <unistd.h>

#include "core/fail.h"
#include "core/text.h"
#include "runtime/installation.h"

namespace twinrun {
namespace {

constexpr const char* control_socket = "control";
constexpr double login_poll_s = 0.005;
constexpr double last_words_wait_s = 1;
constexpr int cannot_run_status = 127;

// Whether someone can answer a question of ssh's: twinrun is in the foreground of the terminal that it reads from.
bool has_terminal() { return tcgetpgrp(STDIN_FILENO) == getpgrp(); }

}  // namespace

void check_host_name(const std::string& name) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("._-+@:/%[]").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (name.empty() || name.starts_with('-') || !std::ranges::all_of(name, is_plain)) {
    fail_input(
        "host={:?} names no machine. Write NAME, USER@NAME or ssh://USER@NAME:PORT, and put ssh's options into "
        "its configuration",
        name);
  }
}

std::string last_words(const std::string& log) {
  constexpr size_t most_lines = 2;
  std::vector<std::string> lines = split(log, "\r\n");
  std::erase(lines, "");
  if (lines.size() > most_lines) lines.erase(lines.begin(), lines.end() - most_lines);
  std::string text = join(lines, " ");
  if (text.ends_with('.')) text.pop_back();
  return text.empty() ? "ssh gave no reason" : text;
}

SshHost& SshHost::named(const std::string& name) {
  static std::mutex mutex;
  static std::map<std::string, SshHost> hosts;
  const std::scoped_lock lock(mutex);
  return hosts.try_emplace(name, name).first->second;
}

std::vector<std::string> SshHost::ssh_command(bool may_ask, const std::vector<std::string>& options) const {
  std::vector<std::string> command = {helper_folder() / "guard", "terminal", std::to_string(may_ask ? getpgrp() : 0)};
  // A jump host's ssh does not inherit BatchMode, so it is left with neither a terminal nor a window to ask in.
  if (!may_ask) command.insert(command.end(), {"env", "SSH_ASKPASS_REQUIRE=never"});
  command.insert(command.end(), {"ssh", "-T", "-x", "-oClearAllForwardings=yes", "-oRemoteCommand=none"});
  if (!may_ask) command.emplace_back("-oBatchMode=yes");
  // A socket's path may have only 108 bytes, so its folder is named by its descriptor, whatever TMPDIR is.
  command.push_back(fmt::format("-oControlPath=/proc/{}/fd/{}/{}", getpid(), socket_folder_fd_.get(), control_socket));
  command.insert(command.end(), options.begin(), options.end());
  command.insert(command.end(), {"-oServerAliveInterval=15", "--", name_});
  return command;
}

void SshHost::connect(double timeout_s) {
  if (connection_ && !connection_->wait_for_exit(deadline_in(0))) return;
  const fs::path folder = socket_folder_.emplace().path();
  socket_folder_fd_ = Descriptor(open(folder.c_str(), O_PATH | O_CLOEXEC));
  Process& ssh = connection_.emplace(ssh_command(has_terminal(), {"-N", "-oControlMaster=yes", "-oControlPersist=no"}));
  // ssh makes the socket once it has logged in.
  for (const Deadline deadline = deadline_in(timeout_s); !fs::exists(folder / control_socket);) {
    const std::optional<int> status = ssh.wait_for_exit(deadline_in(login_poll_s));
    if (!status && std::chrono::steady_clock::now() < deadline) continue;
    ssh.end();
    const std::string reason = status ? last_words(ssh.log()) : fmt::format("it gave no answer in {:g} s", timeout_s);
    const std::string advice = status == cannot_run_status ? "Install OpenSSH's client"
                               : has_terminal() ? fmt::format("Try ssh {}", name_)
                                                : fmt::format("Without a terminal, ssh {} must ask nothing", name_);
    throw Error({.kind = ErrorKind::runtime,
                 .message = fmt::format("cannot log in to {}: {}. {}", name_, reason, advice),
                 .log = ssh.log()});
  }
}

std::unique_ptr<Process> SshHost::start(const std::string& command_line, const Descriptor& stream,
                                        const WorkerLimits& limits) {
  const std::scoped_lock lock(mutex_);
  connect(limits.timeout_s);
  std::vector<std::string> command = ssh_command(false, {"-oControlMaster=no"});
  command.insert(command.begin(), {"sh", "-c", "exec \"$@\" <&3 >&3 3>&-", "sh"});
  command.push_back(command_line);
  return std::make_unique<Process>(command, stream, limits.memory_bytes);
}

std::string SshHost::reason_for_loss() {
  const std::scoped_lock lock(mutex_);
  return connection_ && connection_->wait_for_exit(deadline_in(last_words_wait_s)) ? connection_->log() : "";
}

void SshHost::note_failure(const Failure& failure) {
  const std::scoped_lock lock(mutex_);
  last_failure_ = {deadline_in(0), failure};
}

std::optional<Failure> SshHost::failure_since(Deadline start) {
  const std::scoped_lock lock(mutex_);
  return last_failure_ && last_failure_->first >= start ? std::optional(last_failure_->second) : std::nullopt;
}

std::string SshHost::machine() {
  const std::scoped_lock lock(mutex_);
  return machine_;
}

void SshHost::note_machine(const std::string& text) {
  const std::scoped_lock lock(mutex_);
  machine_ = text;
}

}  // namespace twinrun
