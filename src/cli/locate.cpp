#include "cli/arguments.h"

namespace twinrun::cli {

void add_locate_arguments(Arguments& arguments, LocateOptions& options) {
  add_compare_arguments(arguments, options.compare);
  arguments.push_back({"--repro", "DIR", "Write the smallest failing model and its data here",
                       [&options](const auto& text) { options.repro = text; }});
}

Command locate_command() {
  const auto options = std::make_shared<LocateOptions>();
  Command command{.name = "locate",
                  .summary = "Which nodes make the answers differ?",
                  .examples =
                      "  twinrun locate net.onnx --test openvino --inputs samples/ --repro repro/\n"
                      "  twinrun locate net.onnx simplified.onnx"};
  add_locate_arguments(command.arguments, *options);
  command.run = [options](const Progress& progress) {
    options->compare.settings.progress = progress;
    return describe(locate(*options));
  };
  return command;
}

}  // namespace twinrun::cli
