// The program's entry point. It parses the command line, runs the command, and turns the result into an exit status.
#include <csignal>
#include <cstdio>
#include <filesystem>

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include "cli/completion.h"
#include "cli/output.h"
#include "core/arrays.h"
#include "core/text.h"
#include "data/provenance.h"

namespace twinrun::cli {
namespace {

void add_argument(CLI::App& app, const Argument& argument) {
  if (argument.count == Count::flag) {
    app.add_flag_callback(argument.name, [&argument] { argument.take(""); }, argument.help);
    return;
  }
  const auto take_all = [&argument](const CLI::results_t& values) {
    for (const std::string& value : values) argument.take(value);
    return true;
  };
  CLI::Option* option = app.add_option(argument.name, take_all, argument.help)->type_name(argument.value);
  if (argument.count == Count::required) option->required();
  if (argument.count == Count::repeated) option->take_all()->allow_extra_args(!argument.name.starts_with('-'));
}

void add_command(CLI::App& app, Command& command) {
  // find_destinations has read these flags already. They are added here only so that CLI11 accepts and lists them.
  const auto found_earlier = [](const std::string&) {};
  for (const Format& format : formats()) command.arguments.push_back({format.flag, "FILE", format.help, found_earlier});
  command.arguments.push_back({"--all-rows", "", "Print long tables and lists whole", found_earlier, Count::flag});
  CLI::App* sub = app.add_subcommand(command.name, command.summary)->footer("Examples:\n" + command.examples);
  for (const Argument& argument : command.arguments) add_argument(*sub, argument);
}

Command completion_command(std::string& shell) {
  return {.name = "completion",
          .summary = "Print the script that completes commands and options in a shell",
          .examples = "  source <(twinrun completion bash)",
          .arguments = {{"SHELL", "", "bash or zsh", [&shell](const auto& text) { shell = text; }, Count::required}}};
}

// The value of a misspelt option looks like a surplus argument to CLI11, whose message would then mislead. So unknown
// options are looked for first.
std::string parse_error_text(const Command& command, const std::vector<std::string>& words,
                             const CLI::ParseError& error) {
  const std::vector<std::string> flags = flags_of(command);
  for (const std::string& word : words) {
    if (word == "--") break;
    const std::string flag = word.substr(0, word.find('='));
    if (flag.starts_with("--") && std::ranges::count(flags, flag) == 0)
      return fmt::format("{} has no option {}; the nearest is {}", command.name, flag, nearest(flag, flags));
  }
  return error.what();
}

// Runs the command. Returns nothing if it only printed the help, the version or a completion script.
std::optional<Document> execute(int argc, char** argv, const Destinations& destinations, std::string& job) {
  std::string shell;
  std::vector<Command> commands = {
      compare_command(), locate_command(),  fix_command(),      bisect_command(),   apps_command(),
      watch_command(),   run_command(),     diff_command(),     boxes_command(),    score_command(),
      eval_command(),    bench_command(),   quantize_command(), suite_command(),    report_command(),
      cache_command(),   inspect_command(), backends_command(), selftest_command(), completion_command(shell)};
  CLI::App app("Tells whether a deployed model still gives the answers of the original; if not, where and why.",
               "twinrun");
  app.get_formatter()->column_width(32);
  app.get_formatter()->enable_footer_formatting(false);
  app.footer(
      "Examples:\n  twinrun compare net.pt2 net.onnx --test openvino --inputs samples/\n  twinrun compare --help\n\n"
      "Exit status: 0 agrees, 1 differs, 2 bad usage or input, 3 no answer.");
  app.set_version_flag("--version", "twinrun " + this_machine().version);
  app.require_subcommand(0, 1);
  for (Command& command : commands) {
    add_command(app, command);
    if (argc > 1 && command.name == argv[1]) job = command.name;
  }
  const auto chosen = std::ranges::find(commands, job, &Command::name);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& success) {
    app.exit(success);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    if (!job.empty())
      throw Error(
          {.message = parse_error_text(*chosen, {argv, argv + argc}, error) + ". See: twinrun " + job + " --help"});
  }
  if (chosen == commands.end()) {
    const std::vector<std::string> names = names_of(commands);
    const std::string came =
        argc > 1 ? fmt::format("'{}' is not a command, and the nearest is {}", argv[1], nearest(argv[1], names))
                 : "no command was given";
    throw Error({.message = came + "; the commands are " + join(names, ", ") + ". See: twinrun --help"});
  }
  if (!chosen->run) {
    fmt::print("{}", completion_script(shell, commands));
    return std::nullopt;
  }
  check_destinations(destinations);
  if (chosen->cluster && chosen->cluster->is_asked_for())
    return run_on_cluster(*chosen->cluster, {argv, argv + argc}, terminal_progress());
  return chosen->run(terminal_progress());
}

int run_program(int argc, char** argv) {
  const std::vector<std::string> words(argv, argv + argc);
  const Destinations destinations = find_destinations(words);
  std::string job;
  std::optional<Document> document;
  try {
    document = execute(argc, argv, destinations, job);
  } catch (const Error& error) {
    document = describe(job, error.failure());
  } catch (const std::filesystem::filesystem_error& error) {
    document = describe(job, {.message = error.path1().string() + ": " + error.code().message()});
  } catch (const std::bad_alloc&) {
    document = describe(
        job, {.kind = ErrorKind::runtime, .message = "out of memory. Use smaller inputs, or fewer back ends at once"});
  } catch (const std::exception& error) {
    document = describe(job, {.kind = ErrorKind::runtime, .message = std::string("internal error: ") + error.what()});
  }
  if (!document) return 0;
  if (document->provenance.version.empty()) document->provenance = this_machine();
  // A saved result keeps the command that made it.
  if (document->provenance.command.empty()) document->provenance.command = words;
  return deliver(*document, destinations);
}

}  // namespace
}  // namespace twinrun::cli

int main(int argc, char** argv) {
  // A closed pipe or a limit on file sizes should fail that one write, and leave the other result files to be written.
  for (const int number : {SIGPIPE, SIGXFSZ}) std::signal(number, SIG_IGN);
  try {
    return twinrun::cli::run_program(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "twinrun: internal error: %s\n", error.what());
    return 3;
  }
}
