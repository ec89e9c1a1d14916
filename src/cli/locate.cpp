#include "cli/arguments.h"

namespace twinrun::cli {

Command locate_command() {
  const auto options = std::make_shared<LocateOptions>();
  Command command{.name = "locate",
                  .summary = "Which nodes make the answers differ?",
                  .examples =
                      "  twinrun locate net.onnx --test openvino --inputs samples/ --repro repro/\n"
                      "  twinrun locate net.onnx simplified.onnx"};
  add_compare_arguments(command.arguments, options->compare);
  command.arguments.push_back({"--repro", "DIR", "Write the smallest failing model and its data here",
                               [options](const auto& text) { options->repro = text; }});
  command.run = [options](const Progress& progress) {
    options->compare.settings.progress = progress;
    return describe(locate(*options));
  };
  return command;
}

}  // namespace twinrun::cli
