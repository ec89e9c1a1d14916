// Runs a user's program on its inputs, with twinrun's hooks in it.
#pragma once

#include "runtime/process.h"
#include "twinrun/jobs.h"
#include "watch/calls.h"

namespace twinrun {

struct ProgramInputs {
  fs::path path;  // As the user gave it.
  std::vector<fs::path> files;
  std::vector<std::string> notes;

  // Null if there is no file of that name.
  const fs::path* find(const std::string& name) const;
};

ProgramInputs list_program_inputs(const fs::path& path);

// One start of a program. Its folder has `calls`, `printed.txt`, and `output` if the command has {output}.
struct WatchedRun {
  std::string input;  // As in WatchedCall.
  std::string seen;   // The path that the program got for it.
  fs::path folder;
};

// All that a program did for its inputs.
struct Watched {
  std::string command;
  std::vector<WatchedRun> runs;
  WatchedCalls calls;
};

// A command with placeholders. With {input} it runs once for each file, and otherwise once.
class Program {
 public:
  // Fills a run's folder before the program starts.
  using Preparation = std::function<void(size_t run, const fs::path& folder)>;

  // `role` is what errors call it. The inputs and the settings must outlive this object.
  Program(std::vector<std::string> words, std::string role, const ProgramInputs& inputs, const Settings& settings);

  // Makes every run in a new folder. Throws if one fails, or if none calls a runtime.
  Watched run(const fs::path& folder, const Preparation& prepare = {}) const;

  // Starts that run, which stops at its first call of the PyTorch module `network`, and serves it as a live model.
  // `order` tells the hook which tensors to take and to return. Returns the program, and the back end's spec.
  std::pair<std::unique_ptr<Process>, std::string> serve(const fs::path& folder, size_t run, const std::string& network,
                                                         const std::vector<std::string>& order) const;

 private:
  WatchedRun make_run(const fs::path& folder, size_t index) const;
  std::unique_ptr<Process> start(const WatchedRun& run) const;
  [[noreturn]] void fail(const WatchedRun& run, Process& process, Failure failure, std::string_view advice) const;

  std::vector<std::string> words_;
  std::vector<std::string> variables_;  // The assignments before the program's name.
  std::string role_;
  const ProgramInputs& inputs_;
  const Settings& settings_;
};

}  // namespace twinrun
