#include "cli/arguments.h"

namespace twinrun::cli {

Command compare_command() {
  const auto options = std::make_shared<CompareOptions>();
  Command command{.name = "compare",
                  .summary = "Does the deployed model still give the original's answers?",
                  .examples =
                      "  twinrun compare net.onnx --test openvino --inputs samples/\n"
                      "  twinrun compare net.pt2 net.onnx --test onnxruntime --test openvino"};
  add_compare_arguments(command.arguments, *options);
  command.run = [options](const Progress& progress) {
    options->settings.progress = progress;
    return describe(compare(*options));
  };
  return command;
}

}  // namespace twinrun::cli
