// Outlives twinrun just long enough to clean up after it, however twinrun ends.
//
//   guard run PROGRAM ARGUMENT...   runs the program, and ends it and all that it started
//   guard remove FOLDER             removes the folder
//
// Descriptor 4 is a pipe that only twinrun can write to, so it closes when twinrun lets go or dies.
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

namespace {

constexpr int socket_fd = 3;
constexpr int lifeline_fd = 4;
constexpr int cannot_run = 127;

void kill_children() {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
    const auto pid = static_cast<pid_t>(std::strtol(entry.path().filename().c_str(), nullptr, 10));
    std::string stat;
    if (pid <= 0 || !std::getline(std::ifstream(entry.path() / "stat"), stat, '\0')) continue;
    // "PID (NAME) S PARENT ...", where NAME may hold anything.
    const size_t parent_at = stat.rfind(')') + 4;
    if (parent_at < stat.size() && std::strtol(&stat[parent_at], nullptr, 10) == getpid()) kill(pid, SIGKILL);
  }
}

// Descendants that left the process group become children of this process as their parents die.
void end_descendants(pid_t child) {
  kill(-child, SIGKILL);
  waitpid(child, nullptr, 0);
  while (waitpid(-1, nullptr, WNOHANG) >= 0) {
    kill_children();
    usleep(1000);
  }
}

pid_t start(char** command, const sigset_t& blocked) {
  const pid_t child = fork();
  if (child == 0) {
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigprocmask(SIG_UNBLOCK, &blocked, nullptr);
    execvp(command[0], command);
    std::perror(command[0]);
    _exit(cannot_run);
  }
  if (child > 0) setpgid(child, child);
  return child;
}

int run(char** command, const sigset_t& blocked) {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const int signals = signalfd(-1, &blocked, SFD_CLOEXEC);
  const pid_t child = start(command, blocked);
  if (child < 0) return cannot_run;
  close(socket_fd);
  std::array<pollfd, 2> watched = {{{lifeline_fd, POLLIN, 0}, {signals, POLLIN, 0}}};
  siginfo_t ended{};
  while (ended.si_pid == 0) {
    if (poll(watched.data(), watched.size(), -1) < 0) continue;
    signalfd_siginfo received{};
    if (watched[0].revents != 0 || read(signals, &received, sizeof received) < 0 || received.ssi_signo != SIGCHLD)
      break;
    // Not reaped yet, so that its id still names its process group.
    waitid(P_PID, static_cast<id_t>(child), &ended, WEXITED | WNOHANG | WNOWAIT);
  }
  end_descendants(child);
  if (ended.si_pid == 0) return 128 + SIGKILL;
  return ended.si_code == CLD_EXITED ? ended.si_status : 128 + ended.si_status;
}

int remove_later(const char* folder) {
  char byte = 0;
  while (read(lifeline_fd, &byte, 1) < 0 && errno == EINTR) {
  }
  // A program that is being ended may still add a file.
  for (int attempt = 0; attempt < 5; ++attempt) {
    std::error_code error;
    std::filesystem::remove_all(folder, error);
    if (!error) return 0;
    usleep(50'000);
  }
  return 1;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3 || fcntl(lifeline_fd, F_SETFD, FD_CLOEXEC) != 0) {
    std::fputs("This program is started by twinrun, and is of no use alone.\n", stderr);
    return 2;
  }
  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int signal : {SIGCHLD, SIGTERM, SIGINT, SIGHUP}) sigaddset(&blocked, signal);
  sigprocmask(SIG_BLOCK, &blocked, nullptr);
  return std::string_view(argv[1]) == "remove" ? remove_later(argv[2]) : run(argv + 2, blocked);
}
