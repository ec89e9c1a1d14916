#include "cli/completion.h"

#include "core/arrays.h"
#include "core/fail.h"
#include "core/text.h"

namespace twinrun::cli {
namespace {

// Where the script offers no word, the shell falls back to completing file names.
std::string bash_script(const std::vector<Command>& commands) {
  std::string cases;
  for (const Command& command : commands)
    cases += fmt::format("    {}) words='{}' ;;\n", command.name, join(flags_of(command), " "));
  return fmt::format(R"(_twinrun() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} words=
  if [[ $COMP_CWORD -eq 1 ]]; then
    words='{}'
  elif [[ $word == -* ]]; then
    case ${{COMP_WORDS[1]}} in
{}    esac
  fi
  COMPREPLY=($(compgen -W "$words" -- "$word"))
}}
complete -o default -F _twinrun twinrun
)",
                     join(names_of(commands), " "), cases);
}

}  // namespace

std::vector<std::string> flags_of(const Command& command) {
  std::vector<std::string> flags;
  for (const Argument& argument : command.arguments) {
    if (argument.name.starts_with('-')) flags.push_back(split(argument.name, ",").back());
  }
  flags.emplace_back("--help");
  return flags;
}

std::string completion_script(const std::string& shell, const std::vector<Command>& commands) {
  if (shell == "bash") return bash_script(commands);
  if (shell == "zsh")
    return "autoload -U +X compinit bashcompinit\n(( $+functions[compdef] )) || compinit\nbashcompinit\n" +
           bash_script(commands);
  fail_input("there is no completion for '{}'; there is for bash and zsh", shell);
}

}  // namespace twinrun::cli
