#include "cli/arguments.h"

namespace twinrun::cli {

Command run_command() {
  const auto options = std::make_shared<RunOptions>();
  Command command{.name = "run",
                  .summary = "Record a run, to compare elsewhere or later",
                  .examples =
                      "  twinrun run net.pt2 --inputs samples/ --save original/\n"
                      "  twinrun run net.onnx --on openvino --inputs original/ --no-noise --save deployed/"};
  command.arguments = {
      {"MODEL", "", "The model to run", [options](const auto& text) { options->model = text; }, Count::required},
      {"--on", "BACKEND", "The back end (default: by the kind of file)",
       [options](const auto& text) { options->backend = text; }},
      {"--save", "DIR", "The folder for the recording", [options](const auto& text) { options->save = text; },
       Count::required},
      {"--precision", "P", "Measure noise at this precision beside the model's own (default: fp16 and bf16)",
       [options](const auto& text) { options->precisions.push_back(precision_from(text, "--precision")); },
       Count::repeated},
      {"--no-noise", "", "Do not measure noise; a recording of the test side needs none",
       [options](const auto&) { options->noise = false; }, Count::flag},
  };
  add_input_arguments(command.arguments, options->inputs);
  command.arguments.push_back(allow_code_argument(options->settings));
  add_settings_arguments(command.arguments, options->settings);
  command.run = [options](const Progress& progress) {
    options->settings.progress = progress;
    return describe(run(*options));
  };
  return command;
}

}  // namespace twinrun::cli
