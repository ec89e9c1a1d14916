#include "watch/program.h"

#include <algorithm>

#include <fcntl.h>

#include "core/environment.h"
#include "core/fail.h"
#include "core/progress.h"
#include "core/text.h"
#include "formats/picture.h"
#include "runtime/installation.h"
#include "runtime/spec.h"

namespace twinrun {
namespace {

// If this many runs have called no runtime, the rest are not waited for.
constexpr size_t most_silent_runs = 3;
constexpr double serving_poll_s = 0.01;

constexpr const char* no_call_advice =
    "Watched are PyTorch, ONNX Runtime, OpenVINO, OpenCV, LiteRT and ncnn in Python, and ONNX Runtime, OpenVINO and "
    "OpenCV as shared libraries. Start Python without -E, -I or -S. For a runtime that is linked statically, or any "
    "other, mark its tensors: see docs/apps.md";

bool has_placeholder(const std::vector<std::string>& words, std::string_view placeholder) {
  return std::ranges::any_of(words, [&](const std::string& word) { return word.find(placeholder) != word.npos; });
}

bool is_assignment(const std::string& word) {
  const size_t end = word.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_");
  return end > 0 && end != word.npos && word[end] == '=';
}

// A path that a program cannot take for an option.
fs::path as_argument(const fs::path& path) { return path.native().starts_with('-') ? "." / path : path; }

// A word with spaces may be a script, as after `sh -c`, which would run whatever a file's name holds. It gets a link.
std::string as_text_in_script(const fs::path& path, const fs::path& link) {
  if (shell_quoted(path) == path.string()) return path;
  const std::string extension = path.extension();
  const fs::path named = link.string() + (shell_quoted(extension) == extension ? extension : "");
  if (!fs::is_symlink(named)) fs::create_symlink(fs::absolute(path), named);
  return named;
}

// The variable with one more entry in front, where `own` has the assignments of the command.
std::string with_entry(const char* name, const std::string& entry, const std::vector<std::string>& own) {
  std::string old = from_environment(name).value_or("");
  for (const std::string& each : own) {
    if (each.starts_with(std::string(name) + "=")) old = each.substr(each.find('=') + 1);
  }
  return fmt::format("{}={}{}{}", name, entry, old.empty() ? "" : ":", old);
}

}  // namespace

const fs::path* ProgramInputs::find(const std::string& name) const {
  const auto found = std::ranges::find(files, name, [](const fs::path& file) { return file.filename().string(); });
  return found == files.end() ? nullptr : &*found;
}

ProgramInputs list_program_inputs(const fs::path& path) {
  if (path.empty()) fail_input("no inputs are given. Name a file, or a folder of them, with --inputs");
  if (!fs::exists(path)) fail_input("cannot read {}: there is no such file or folder", path.string());
  ProgramInputs inputs{path};
  if (!fs::is_directory(path)) inputs.files = {path};
  for (const auto& entry : fs::is_directory(path) ? fs::directory_iterator(path) : fs::directory_iterator()) {
    if (entry.is_regular_file() && !entry.path().filename().native().starts_with('.'))
      inputs.files.push_back(entry.path());
  }
  if (inputs.files.empty())
    fail_input("{} holds no file. Name the folder that has the inputs themselves", path.string());
  std::ranges::sort(inputs.files, natural_less, [](const fs::path& file) -> std::string_view { return file.native(); });
  // Labels and notes often lie beside pictures.
  const auto pictures = static_cast<size_t>(std::ranges::count_if(inputs.files, is_picture));
  if (const size_t others = inputs.files.size() - pictures; others > 0 && others <= pictures + 1 && pictures > 0) {
    std::erase_if(inputs.files, std::not_fn(is_picture));
    inputs.notes.push_back(fmt::format("Only the pictures in {} are inputs, and not its {}.", path.string(),
                                       counted(others, "other file")));
  }
  return inputs;
}

Program::Program(std::vector<std::string> words, std::string role, const ProgramInputs& inputs,
                 const Settings& settings)
    : words_(std::move(words)), role_(std::move(role)), inputs_(inputs), settings_(settings) {
  const auto name = std::ranges::find_if_not(words_, is_assignment);
  variables_.assign(words_.begin(), name);
  words_.erase(words_.begin(), name);
  if (words_.empty()) fail_input("{} has no command. Give one as in 'python predict.py {{input}}'", role_);
  for (const std::string& word : words_) {
    if (word == "|" || word == ">" || word == "&&" || word == "<" || word == "2>&1")
      fail_input("the command of {} has {}, and no shell runs it. Give it as: sh -c '...'", role_, word);
  }
}

WatchedRun Program::make_run(const fs::path& folder, size_t index) const {
  WatchedRun run{.folder = fs::absolute(folder / fmt::format("{:06}", index))};
  fs::create_directories(run.folder / "calls");
  fs::create_directories(folder / "models");
  if (has_placeholder(words_, "{output}"))
    fs::create_directories(run.folder / (has_placeholder(words_, "{output}/") ? "output/result" : "output"));
  if (!has_placeholder(words_, "{input}")) return run;
  run.input = inputs_.files.at(index).filename();
  run.seen = as_argument(inputs_.files[index]);
  for (const std::string& word : words_) {
    if (has_placeholder({word}, "{input}") && word.find(' ') != word.npos)
      run.seen = as_text_in_script(run.seen, run.folder / "input");
  }
  return run;
}

std::unique_ptr<Process> Program::start(const WatchedRun& run) const {
  std::vector<std::string> command;
  for (const std::string& word : words_) {
    const bool is_script = has_placeholder({word}, "{inputs}") && word.find(' ') != word.npos;
    const fs::path all = as_argument(inputs_.path);
    command.push_back(
        fill_in(word, {{"{input}", run.seen},
                       {"{inputs}", is_script ? as_text_in_script(all, run.folder / "inputs") : all.string()},
                       {"{output}", run.folder / "output/result"}}));
  }
  // The loader splits its list at spaces and colons, which the folder of an installation may have.
  fs::path helpers = fs::absolute(helper_folder());
  if (helpers.native().find_first_of(" :") != std::string::npos) {
    fs::create_directory_symlink(helpers, run.folder / "helpers");
    helpers = run.folder / "helpers";
  }
  ProcessSetup setup{variables_};
  setup.variables.insert(setup.variables.end(),
                         {"TWINRUN_WATCH=" + run.folder.string(),
                          with_entry("PYTHONPATH", helpers / "python/twinrun_watch/start", variables_),
                          with_entry("LD_PRELOAD", helpers / "watch-preload.so", variables_),
                          // A program with AddressSanitizer refuses to start if another library is loaded first.
                          with_entry("ASAN_OPTIONS", "verify_asan_link_order=0", variables_)});
  const fs::path printed = run.folder / "printed.txt";
  const Descriptor file(open(printed.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  if (!file.is_open()) fail_write(printed);
  setup.standard_output = file.get();
  return std::make_unique<Process>(command, Descriptor(), 0, setup);
}

void Program::fail(const WatchedRun& run, Process& process, Failure failure, std::string_view advice) const {
  constexpr uint64_t most_printed_bytes = 2000;
  process.end();
  const InputFile printed(run.folder / "printed.txt", true);
  const uint64_t count = std::min(printed.size(), most_printed_bytes);
  failure.kind = ErrorKind::runtime;
  failure.message = fmt::format("{}, {}, {}{}. {}", role_, shell_command(words_), failure.message,
                                run.input.empty() ? "" : " on " + run.input, advice);
  failure.log = printed.read(printed.size() - count, count) + process.log();
  throw Error(failure);
}

Watched Program::run(const fs::path& folder, const Preparation& prepare) const {
  Watched watched{shell_command(words_)};
  const size_t count = has_placeholder(words_, "{input}") ? inputs_.files.size() : 1;
  for (size_t index = 0; index < count; ++index) {
    report_progress(settings_.progress, "Running " + role_, index, count);
    const WatchedRun& run = watched.runs.emplace_back(make_run(folder, index));
    if (prepare) prepare(index, run.folder);
    const std::unique_ptr<Process> process = start(run);
    const auto status = process->wait_for_exit(deadline_in(settings_.timeout_s));
    if (!status)
      fail(run, *process, {.message = fmt::format("did not end in {:g} s", settings_.timeout_s), .how = "timeout"},
           "If it is only slow, raise --timeout. It must not wait for a key or a window");
    if (*status != 0)
      fail(run, *process, process->exit_failure(), "See whether it runs without twinrun, from this folder");
    fs::remove_all(run.folder / "given");
    for (WatchedCall& call : read_calls(run.folder, {.run = index, .input = run.input}))
      watched.calls.push_back(std::make_shared<WatchedCall>(std::move(call)));
    if (watched.calls.empty() && index + 1 == std::min(count, most_silent_runs))
      fail(run, *process, {.message = "called no runtime that twinrun can watch"}, no_call_advice);
  }
  return watched;
}

std::pair<std::unique_ptr<Process>, std::string> Program::serve(const fs::path& folder, size_t run,
                                                                const std::string& network,
                                                                const std::vector<std::string>& order) const {
  const WatchedRun serving = make_run(folder, run);
  write_file(serving.folder / "serve", network + '\0' + join(order, std::string_view("\0", 1)));
  std::unique_ptr<Process> process = start(serving);
  for (const Deadline deadline = deadline_in(settings_.timeout_s); !fs::exists(serving.folder / "serving");) {
    if (process->wait_for_exit(deadline_in(serving_poll_s)) || std::chrono::steady_clock::now() > deadline)
      fail(serving, *process, {.message = "did not call " + network + " again"}, "It must do the same in each run");
  }
  return {std::move(process), with_option("live:object=0,torch=on,name=torch", {"socket", serving.folder / "live"})};
}

}  // namespace twinrun
