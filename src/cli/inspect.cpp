#include "cli/arguments.h"

namespace twinrun::cli {

Command inspect_command() {
  const auto model = std::make_shared<std::string>();
  const auto settings = std::make_shared<Settings>();
  Command command{
      .name = "inspect",
      .summary = "Show a model's inputs, outputs, operators and precision",
      .examples = "  twinrun inspect net.onnx",
      .arguments = {{"MODEL", "", "The model to show", [model](const auto& text) { *model = text; }, Count::required}}};
  command.arguments.push_back(allow_code_argument(*settings));
  add_cache_arguments(command.arguments, *settings);
  command.run = [model, settings](const Progress& progress) {
    settings->progress = progress;
    return describe(inspect(*model, *settings));
  };
  return command;
}

}  // namespace twinrun::cli
