#include "twinrun/fix.h"

#include "cli/arguments.h"

namespace twinrun::cli {

Command fix_command() {
  const auto options = std::make_shared<FixOptions>();
  Command command{.name = "fix",
                  .summary = "Repair an ONNX model, and prove the repair",
                  .examples =
                      "  twinrun fix net.onnx --test onnxruntime --test openvino --inputs samples/ -o fixed.onnx\n"
                      "  twinrun fix net.onnx int8.onnx --inputs samples/ -o fixed.onnx"};
  add_locate_arguments(command.arguments, options->locate);
  command.arguments.insert(
      command.arguments.end(),
      {{"-o,--output", "FIXED.onnx", "The repaired model", [options](const auto& text) { options->output = text; }},
       {"--no-bench", "", "Do not measure what the repair costs in speed",
        [options](const auto&) { options->bench = false; }, Count::flag}});
  command.run = [options](const Progress& progress) {
    options->locate.compare.settings.progress = progress;
    return describe(fix(*options));
  };
  return command;
}

}  // namespace twinrun::cli
