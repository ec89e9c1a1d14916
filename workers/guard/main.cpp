// A small program that cleans up after twinrun, even if twinrun is killed.
//
// Descriptor 4 is a pipe whose writing end only twinrun holds. The pipe closes when twinrun closes that end or dies,
// and that is the signal to clean up.
//
//   guard run BYTES PROGRAM ARGUMENT...   Runs the program at once. Kills it and its descendants when the pipe closes,
//                                         when it exits, or when they use more than BYTES of memory (0 for no limit).
//   guard remove FOLDER                   Removes the folder when the pipe closes.
//   guard finally PROGRAM ARGUMENT...     Runs the program when the pipe closes.
//   guard terminal GROUP PROGRAM ...      Becomes the program, which may ask the user questions in that process group.
//                                         With the group 0 it has no terminal at all. `guard run` starts this.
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
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

namespace {

constexpr int socket_fd = 3;
constexpr int parent_pipe_fd = 4;
constexpr int status_cannot_run = 127;
constexpr int status_over_memory = 250;
constexpr int memory_poll_ms = 20;

// Adds up the peak resident memory of a process's descendants. The guard polls this in place of limiting the address
// space, which would stop runtimes such as CUDA that reserve far more than they use.
uint64_t peak_bytes_of_descendants(const std::string& pid) {
  uint64_t bytes = 0;
  std::error_code gone;
  for (std::filesystem::directory_iterator task("/proc/" + pid + "/task", gone), end; task != end;
       task.increment(gone)) {
    std::ifstream children(task->path() / "children");
    for (std::string child; children >> child;) {
      std::ifstream status(std::filesystem::path("/proc") / child / "status");
      for (std::string line; std::getline(status, line);) {
        if (line.starts_with("VmHWM:")) bytes += std::strtoull(&line[6], nullptr, 10) * 1024;
      }
      bytes += peak_bytes_of_descendants(child);
    }
  }
  return bytes;
}

void kill_children() {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
    const auto pid = static_cast<pid_t>(std::strtol(entry.path().filename().c_str(), nullptr, 10));
    std::string stat;
    if (pid <= 0 || !std::getline(std::ifstream(entry.path() / "stat"), stat, '\0')) continue;
    // The file reads "PID (NAME) STATE PARENT ...". NAME may contain parentheses, so search from the end.
    const size_t parent_at = stat.rfind(')') + 4;
    if (parent_at < stat.size() && std::strtol(&stat[parent_at], nullptr, 10) == getpid()) kill(pid, SIGKILL);
  }
}

// Waits for a child as waitid() does, and returns false if there is none. LLVM's and Intel's OpenMP register each
// process in a file, which stays if the process is killed. It is removed while the id cannot belong to another process.
bool reap(idtype_t type, pid_t pid, int options) {
  siginfo_t ended{};
  if (waitid(type, static_cast<id_t>(pid), &ended, WEXITED | WNOWAIT | options) != 0) return false;
  if (ended.si_pid == 0) return true;
  const std::string name = "/__KMP_REGISTERED_LIB_" + std::to_string(ended.si_pid) + "_" + std::to_string(getuid());
  for (const char* folder : {"/dev/shm", "/tmp"}) unlink((folder + name).c_str());
  return waitpid(ended.si_pid, nullptr, 0) > 0;
}

// Kills the child's process group, then any descendant that left the group. The guard is a subreaper, so those become
// its own children when their parents die.
void kill_descendants(pid_t child) {
  kill(-child, SIGKILL);
  kill(child, SIGKILL);  // It may have joined another group.
  reap(P_PID, child, 0);
  while (reap(P_ALL, 0, WNOHANG)) {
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
    _exit(status_cannot_run);
  }
  if (child > 0) setpgid(child, child);
  return child;
}

int run(uint64_t memory_limit, char** command, const sigset_t& blocked) {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const int signals = signalfd(-1, &blocked, SFD_CLOEXEC);
  const pid_t child = start(command, blocked);
  if (child < 0) return status_cannot_run;
  close(socket_fd);
  std::array<pollfd, 2> watched = {{{parent_pipe_fd, POLLIN, 0}, {signals, POLLIN, 0}}};
  siginfo_t ended{};
  while (ended.si_pid == 0) {
    if (memory_limit > 0 && peak_bytes_of_descendants(std::to_string(getpid())) > memory_limit) {
      kill_descendants(child);
      return status_over_memory;
    }
    if (poll(watched.data(), watched.size(), memory_limit > 0 ? memory_poll_ms : -1) <= 0) continue;
    signalfd_siginfo received{};
    if (watched[0].revents != 0 || read(signals, &received, sizeof received) < 0 || received.ssi_signo != SIGCHLD)
      break;
    // WNOWAIT leaves the child unreaped, so that its id cannot be reused before its process group is killed.
    waitid(P_PID, static_cast<id_t>(child), &ended, WEXITED | WNOHANG | WNOWAIT);
  }
  kill_descendants(child);
  if (ended.si_pid == 0) return 128 + SIGKILL;
  return ended.si_code == CLD_EXITED ? ended.si_status : 128 + ended.si_status;
}

int remove_folder(const char* folder) {
  // Removal is retried, since a program that is still being killed may add a file meanwhile.
  for (int attempt = 0; attempt < 5; ++attempt) {
    std::error_code error;
    std::filesystem::remove_all(folder, error);
    if (!error) return 0;
    usleep(50'000);
  }
  return 1;
}

// Outside the terminal's foreground group, a program that asks a question is stopped, and would wait for ever.
int run_with_terminal(pid_t group, char** command) {
  if (group > 0) {
    setpgid(0, group);
  } else {
    ioctl(open("/dev/tty", O_RDONLY | O_CLOEXEC), TIOCNOTTY);
  }
  execvp(command[0], command);
  std::perror(command[0]);
  return status_cannot_run;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc > 3 && std::string_view(argv[1]) == "terminal")
    return run_with_terminal(static_cast<pid_t>(std::strtol(argv[2], nullptr, 10)), argv + 3);
  if (argc < 3 || fcntl(parent_pipe_fd, F_SETFD, FD_CLOEXEC) != 0) {
    std::fputs("This program is started by twinrun, and is of no use alone.\n", stderr);
    return 2;
  }
  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int signal : {SIGCHLD, SIGTERM, SIGINT, SIGHUP}) sigaddset(&blocked, signal);
  sigprocmask(SIG_BLOCK, &blocked, nullptr);
  const std::string_view task = argv[1];
  if (task == "run") return run(std::strtoull(argv[2], nullptr, 10), argv + 3, blocked);
  char byte = 0;
  while (read(parent_pipe_fd, &byte, 1) < 0 && errno == EINTR) {
  }
  if (task == "remove") return remove_folder(argv[2]);
  execvp(argv[2], argv + 2);
  return status_cannot_run;
}
