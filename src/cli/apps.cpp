#include "twinrun/apps.h"

#include "cli/arguments.h"

namespace twinrun::cli {

Command apps_command() {
  const auto options = std::make_shared<AppsOptions>();
  Command command{.name = "apps",
                  .summary = "Why does my app differ from the script? Compare two whole programs",
                  .examples =
                      "  twinrun apps 'python predict.py {input}' './detector {input}' --inputs photos/ --format xyxy\n"
                      "  twinrun apps 'python predict.py {inputs} {output}' saved_run/ --inputs photos/"};
  command.arguments = {
      {"REF", "", "The reference: a command with {input} or {inputs}, and maybe {output}; or a saved run",
       [options](const auto& text) { options->reference = text; }, Count::required},
      {"TEST", "", "The app, in the same way", [options](const auto& text) { options->test = text; }, Count::required},
      {"--inputs", "PATH", "A file, or a folder of them", [options](const auto& text) { options->inputs = text; },
       Count::required},
      {"--recipes", "FOLDER", "Write each side's preprocessing there, as a configuration for eval",
       [options](const auto& text) { options->recipes = text; }},
      {"--quick", "", "Below fp32, judge the network by its outputs alone, which hide many faults",
       [options](const auto&) { options->quick = true; }, Count::flag},
  };
  add_box_reading_arguments(command.arguments, options->boxes);
  add_timeout_argument(command.arguments, options->settings);
  command.run = [options](const Progress& progress) {
    options->settings.progress = progress;
    return describe(apps(*options));
  };
  return command;
}

}  // namespace twinrun::cli
