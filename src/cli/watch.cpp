#include "cli/arguments.h"
#include "twinrun/apps.h"

namespace twinrun::cli {

Command watch_command() {
  const auto options = std::make_shared<WatchOptions>();
  Command command{.name = "watch",
                  .summary = "Save what a program feeds its networks and gets from them, for apps",
                  .examples = "  twinrun watch --save saved_run/ --inputs photos/ -- ./detector {input}"};
  command.arguments = {
      {"COMMAND", "", "The program and its arguments, after --",
       [options](const auto& text) { options->command.push_back(text); }, Count::repeated},
      {"--save", "FOLDER", "Where to save the run", [options](const auto& text) { options->save = text; },
       Count::required},
      {"--inputs", "PATH", "A file, or a folder of them", [options](const auto& text) { options->inputs = text; },
       Count::required},
  };
  add_timeout_argument(command.arguments, options->settings);
  command.run = [options](const Progress& progress) {
    options->settings.progress = progress;
    return describe(watch(*options));
  };
  return command;
}

}  // namespace twinrun::cli
