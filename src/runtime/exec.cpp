#include "runtime/exec.h"

#include "core/fail.h"
#include "formats/npy.h"
#include "runtime/built_ins.h"
#include "runtime/process.h"
#include "runtime/spec.h"

namespace twinrun {
namespace {

class ExecSession : public Session {
 public:
  ExecSession(const BackendSpec& spec, const fs::path& model, const WorkerLimits& limits) : limits_(limits) {
    const Placeholders placeholders = {
        {"{model}", fs::absolute(model)}, {"{inputs}", inputs_file()}, {"{outputs}", outputs_file()}};
    for (const std::string& word : split_words(spec.command)) command_.push_back(fill_in(word, placeholders));
    info_.settings["command"] = spec.command;
  }

  const SessionInfo& info() const override { return info_; }

  Tensors run(const Tensors& inputs) override {
    fs::remove(outputs_file());
    fs::remove(inputs_file());
    write_npz(inputs_file(), inputs);
    Process process(command_, {}, limits_.memory_bytes);
    const auto status = process.wait_for_exit(deadline_in(limits_.timeout_s));
    process.end();
    const auto failure = [&](const std::string& what, const std::string& how = "") {
      return Error({.kind = ErrorKind::runtime,
                    .message = command_[0] + " " + what,
                    .stage = "run",
                    .log = process.log(),
                    .how = how});
    };
    if (!status)
      throw failure(fmt::format("gave no answer in {:g} s. If it is only slow, raise --timeout", limits_.timeout_s),
                    "timeout");
    if (*status != 0) throw failure(process.exit_failure().message, process.exit_failure().how);
    if (!fs::exists(outputs_file()))
      throw failure("wrote no outputs. It must write an .npz to the path that {outputs} becomes");
    try {
      return read_npz(outputs_file());
    } catch (const Error& error) {
      throw failure(fmt::format("wrote garbage: {}", error.what()));
    }
  }

 private:
  fs::path inputs_file() const { return scratch_.path() / "inputs.npz"; }
  fs::path outputs_file() const { return scratch_.path() / "outputs.npz"; }

  Scratch scratch_;
  WorkerLimits limits_;
  std::vector<std::string> command_;
  SessionInfo info_;
};

class ExecBackend : public Backend {
 public:
  ExecBackend(BackendSpec spec, const WorkerLimits& limits) : spec_(std::move(spec)), limits_(limits) {}

  Capabilities capabilities() const override { return find_built_in(spec_.name)->capabilities(spec_); }
  std::unique_ptr<Session> load(const LoadRequest& request) override {
    return std::make_unique<ExecSession>(spec_, request.model, limits_);
  }

 private:
  BackendSpec spec_;
  WorkerLimits limits_;
};

}  // namespace

std::shared_ptr<Backend> make_exec_backend(const BackendSpec& spec, const WorkerLimits& limits) {
  if (spec.command.find("{outputs}") == std::string::npos) {
    fail_input("the command '{}' has no {{outputs}}, which becomes the path of the .npz that it must write",
               spec.command);
  }
  return std::make_shared<ExecBackend>(spec, limits);
}

}  // namespace twinrun
