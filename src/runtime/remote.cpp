#include "runtime/remote.h"

#include <algorithm>
#include <mutex>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "core/fail.h"
#include "core/json.h"
#include "core/text.h"
#include "formats/digest.h"
#include "protocol/stream.h"
#include "runtime/built_ins.h"
#include "runtime/installation.h"
#include "runtime/ssh.h"
#include "runtime/worker.h"

namespace twinrun {
namespace {

constexpr int ssh_failure_status = 255;
constexpr int no_such_program_status = 127;
constexpr size_t file_piece_bytes = 8 << 20;
// The option that names a file which was not sent. The worker records its hash.
constexpr const char* in_place_option = "in_place";
constexpr std::string_view ready_marker = "\ntwinrun is ready\n";

// It reads its orders from standard input, so that the only text of the user's in the command is the interpreter's
// name. It has no backslash and no single quote, which shells treat differently.
constexpr const char* bootstrap =
    R"(import sys; sys.path[:] = filter(None, sys.path); )"
    R"(sys.version_info < (3, 8) and sys.exit("Python 3.8 or later is needed, and this is " + sys.version.split()[0]); )"
    R"(import json; orders = json.loads(sys.stdin.buffer.readline()); )"
    R"(exec(orders["sources"]["supervisor.py"]); supervise(**orders))";

bool names_file(const Option& option) { return option.first == "plugin" || option.first == "weights"; }

// A command starts in the home folder, and no shell expands a quoted tilde.
std::string without_tilde(const std::string& path) { return path.starts_with("~/") ? "." + path.substr(1) : path; }

std::string orders_for(const std::string& worker, uint64_t memory_bytes) {
  Json sources = Json::object();
  for (const auto& entry : fs::directory_iterator(helper_folder() / "python/twinrun/workers")) {
    if (entry.path().extension() == ".py") sources[entry.path().filename().string()] = read_file(entry.path());
  }
  sources["../plugin.py"] = read_file(helper_folder() / "python/twinrun/plugin.py");
  return dump_json({{"sources", sources}, {"worker", worker}, {"memory_bytes", memory_bytes}}) + "\n";
}

// A Python worker on another machine, behind the standard input and output of ssh.
class SshTransport : public Transport {
 public:
  SshTransport(BackendSpec spec, const std::string& worker, const WorkerLimits& limits,
               std::pair<Descriptor, Descriptor> ends = make_socket_pair())
      : spec_(std::move(spec)),
        host_(SshHost::named(spec_.option("host").value_or(""))),
        channel_(std::move(ends.first), [this](int fd, short events) {
          if (!ssh_->wait_for(fd, events, deadline_)) throw TimedOut();
        }) {
    try {
      start(worker, std::move(ends.second), limits);
    } catch (const Error& error) {
      Failure failure = error.failure();
      failure.stage = "start";
      host_.note_failure(failure);
      throw Error(failure);
    }
  }

  std::optional<Message> exchange(Message request, Deadline deadline) override {
    deadline_ = deadline;
    auto reply = channel_.send(request) ? channel_.receive() : std::nullopt;
    if (reply && reply->info.settings.contains("host.cpu")) {
      auto& settings = reply->info.settings;
      settings["host"] = host_.name();
      host_.note_machine(
          fmt::format("{}, {}, {}", settings["host.name"], settings["host.system"], settings["host.cpu"]));
    }
    return reply;
  }

  void deliver_files(Message& load, const Ask& ask) override {
    std::vector<fs::path> files;
    std::vector<Option> options;
    const auto in_place = [&](std::string& name) {
      const auto path = path_on_host(spec_, name);
      if (path) options.emplace_back(in_place_option, name = *path);
      return path.has_value();
    };
    for (Option& option : load.options) {
      if (option.first == model_file_option) {
        files.push_back(fs::absolute(option.second));
        continue;
      }
      const fs::path file = option.second;
      if (names_file(option) && !in_place(option.second))
        option.second = send_with(fs::absolute(file), {fs::absolute(file)}, spec_.option("cache") == "off", ask);
      options.push_back(option);
    }
    const bool is_temporary = std::ranges::count(options, Option("cache", "off")) > 0;
    if (!in_place(load.text)) load.text = send_with(fs::absolute(load.text), files, is_temporary, ask);
    load.options = options;
  }

  Failure loss() override {
    Failure failure = Transport::loss();
    if (ssh_->wait_for_exit(deadline_in(0)) != ssh_failure_status) return failure;
    const std::string said = host_.reason_for_loss();
    failure.message =
        fmt::format("the connection to {} was lost: {}", host_.name(), last_words(said.empty() ? ssh_->log() : said));
    failure.how = "host";
    host_.note_failure(failure);
    return failure;
  }

  bool is_open() override { return !ssh_->wait_for_exit(deadline_in(0)); }
  Process* process() override { return ssh_.get(); }

 private:
  void start(const std::string& worker, Descriptor theirs, const WorkerLimits& limits) {
    const std::string python = without_tilde(spec_.option("python").value_or("python3"));
    ssh_ = host_.start(fmt::format("exec {} -c {}", shell_quoted(python), shell_quoted(bootstrap)), theirs, limits);
    theirs.close();
    deadline_ = deadline_in(limits.timeout_s);
    try {
      if (channel_.write(orders_for(worker, limits.memory_bytes)) && channel_.skip_past(ready_marker)) return;
    } catch (const TimedOut&) {
      fail_runtime("{} on {} gave no answer in {:g} s", python, host_.name(), limits.timeout_s);
    }
    Failure failure = loss();
    if (failure.how == "host") throw Error(failure);
    const bool is_absent = ssh_->wait_for_exit(deadline_in(0)) == no_such_program_status;
    throw Error({.kind = ErrorKind::runtime,
                 .message = fmt::format("cannot start a worker on {}: {}{}", host_.name(), last_words(ssh_->log()),
                                        is_absent ? ". Name an interpreter there with python=" : ""),
                 .log = ssh_->log()});
  }

  // Sends the files that belong to `named`, unless they are there already. Returns the name that it has there.
  std::string send_with(const fs::path& named, const std::vector<fs::path>& files, bool is_temporary, const Ask& ask) {
    const bool is_folder = fs::is_directory(named);
    const fs::path root = is_folder ? named : named.parent_path();
    Message offer{.type = "offer", .text = is_temporary ? "temporary" : ""};
    std::map<std::string, fs::path> by_name;
    for (const fs::path& file : files)
      by_name[file.lexically_normal().lexically_relative(root.lexically_normal())] = file;
    for (const auto& [name, file] : by_name) offer.options.emplace_back(name, sha256(file));
    std::unique_lock lock(host_.sending(), std::defer_lock);
    if (!is_temporary) lock.lock();
    try {
      fs::path folder = ask(offer).text;
      if (folder.empty()) {
        for (const auto& [name, file] : by_name) send_file(name, InputFile(file), ask);
        folder = ask({.type = "commit"}).text;
      }
      return is_folder ? folder : folder / named.filename();
    } catch (const Error& error) {
      Failure failure = error.failure();
      if (failure.kind == ErrorKind::input || failure.how == "host") throw;
      failure.message =
          fmt::format("cannot send {} to {}: {}", named.filename().string(), host_.name(), failure.message);
      failure.how = "host";
      host_.note_failure(failure);
      throw Error(failure);
    }
  }

  static void send_file(const std::string& name, const InputFile& file, const Ask& ask) {
    for (uint64_t done = 0; done < file.size(); done += file_piece_bytes) {
      const std::string piece = file.read(done, std::min<uint64_t>(file.size() - done, file_piece_bytes));
      ask({.type = "append",
           .tensors = {{name, Tensor::view_of(DType::uint8, {std::ssize(piece)}, piece.data(), nullptr)}}});
    }
  }

  BackendSpec spec_;
  SshHost& host_;
  std::unique_ptr<Process> ssh_;
  StreamChannel channel_;
  Deadline deadline_;
};

void check_host_and_python(const BackendSpec& spec) {
  check_host_name(spec.option("host").value_or(""));
  if (const std::string python = spec.option("python").value_or("python3"); python.empty() || python.starts_with('-'))
    fail_input("python={:?} names no interpreter. Write its name or its path on {}", python,
               spec.option("host").value_or(""));
}

std::unique_ptr<Worker> start_remote_worker(const BackendSpec& spec, const std::string& worker,
                                            const WorkerLimits& limits) {
  return std::make_unique<Worker>(std::make_unique<SshTransport>(spec, worker, limits), limits.timeout_s);
}

struct RemotePlugins {
  std::mutex mutex;
  std::map<std::array<std::string, 3>, Plugin> by_key;

  static std::array<std::string, 3> key_of(const BackendSpec& spec) {
    return {spec.name, spec.option("host").value_or(""), spec.option("python").value_or("")};
  }
};

RemotePlugins& remote_plugins() {
  static RemotePlugins plugins;
  return plugins;
}

}  // namespace

bool is_remote(const BackendSpec& spec) {
  if (!spec.option("host")) return false;
  if (const BuiltIn* built_in = find_built_in(spec.name)) return built_in->launch == Launch::worker;
  const std::scoped_lock lock(remote_plugins().mutex);
  return remote_plugins().by_key.contains(RemotePlugins::key_of(spec));
}

Plugin load_remote_plugin(const BackendSpec& spec, const WorkerLimits& limits) {
  check_host_and_python(spec);
  const std::scoped_lock lock(remote_plugins().mutex);
  auto& known = remote_plugins().by_key;
  if (const auto found = known.find(RemotePlugins::key_of(spec)); found != known.end()) return found->second;
  Plugin plugin =
      plugin_from(spec.name, start_remote_worker(spec, spec.name, limits)->ask({.type = "hello"}, "start").info);
  plugin.row.options.insert(plugin.row.options.end(), {{"host"}, {"cache", Trust::safe, {"on", "off"}}});
  return known[RemotePlugins::key_of(spec)] = plugin;
}

std::optional<std::string> path_on_host(const BackendSpec& spec, const std::string& name) {
  const std::string prefix = spec.option("host").value_or("") + ":";
  if (!is_remote(spec) || !name.starts_with(prefix)) return std::nullopt;
  const std::string path = without_tilde(name.substr(prefix.size()));
  // The loader would look for a bare file name in the library path.
  return path.starts_with('/') || path.starts_with("./") ? path : "./" + path;
}

std::string advice_on_missing_file(const BackendSpec& spec, const std::string& name) {
  if (!is_remote(spec)) return "";
  return fmt::format(". If it lies on {0}, write {0}:{1}", spec.option("host").value_or(""), name);
}

std::unique_ptr<Worker> start_remote_keeper(const std::string& host, const std::string& python, double timeout_s) {
  const BackendSpec spec{.options = {{"host", host}, {"python", python.empty() ? "python3" : python}}};
  check_host_and_python(spec);
  return start_remote_worker(spec, "", {timeout_s});
}

std::shared_ptr<Backend> make_remote_backend(const BackendSpec& spec, const std::string& worker,
                                             Capabilities capabilities, const WorkerLimits& limits) {
  check_host_and_python(spec);
  if (spec.option("lib") && find_built_in(spec.name) != nullptr)
    fail_input("with host=, {} is the Python package there, so it takes no lib=. Choose it with python=", spec.name);
  // Each variant of a model has to travel, and a file of weights that cuts share would travel with each of them.
  capabilities.loads_fast = capabilities.maps_weight_files = false;
  return make_worker_backend([spec, worker, limits] { return start_remote_worker(spec, worker, limits); }, spec.options,
                             capabilities);
}

std::string remote_runtime_stamp(const BackendSpec& spec, double timeout_s) {
  Message hello{.type = "hello"};
  for (const Option& option : spec.options) {
    if (const auto path = path_on_host(spec, option.second); path && names_file(option))
      hello.options.emplace_back(in_place_option, *path);
  }
  try {
    const SessionInfo info = start_remote_worker(spec, spec.name, {timeout_s})->ask(hello, "start").info;
    return fmt::format("{} {}", info.version, info.settings);
  } catch (const Error&) {
    return "";  // Each case will report the failure.
  }
}

void note_host(Provenance& provenance, const BackendSpec& spec) {
  if (!is_remote(spec)) return;
  SshHost& host = SshHost::named(spec.option("host").value_or(""));
  if (!host.machine().empty()) provenance.settings["host:" + host.name()] = host.machine();
}

void check_host_held(const BackendReport& backend, Deadline start) {
  if (!backend.settings.contains("host")) return;
  if (auto failure = SshHost::named(backend.settings.at("host")).failure_since(start)) {
    failure->backend = backend.name;
    throw Error(*failure);
  }
}

}  // namespace twinrun
