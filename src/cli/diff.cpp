#include "cli/arguments.h"

namespace twinrun::cli {

Command diff_command() {
  const auto options = std::make_shared<DiffOptions>();
  Command command{.name = "diff",
                  .summary = "Compare recorded runs or saved tensors",
                  .examples =
                      "  twinrun diff original/ deployed/\n"
                      "  twinrun diff expected.npy board.bin --precision fp16\n"
                      "  twinrun diff torch_dump/ npu_dump/ --layers"};
  command.arguments = {
      {"REF", "", "The reference: a recording, a file of tensors, or a folder of them",
       [options](const auto& text) { options->reference = text; }, Count::required},
      {"TEST", "", "The same from the test side", [options](const auto& text) { options->test = text; },
       Count::required},
      {"--shape", "AxB", "The shape of raw files (default: the other side's)",
       [options](const auto& text) { options->shape = shape_from(text, "--shape"); }},
      {"--dtype", "TYPE", "The type of raw files (default: the other side's, or float32)",
       [options](const auto& text) { options->dtype = dtype_from(text, "--dtype"); }},
      {"--layers", "", "Both sides are dumps of one run's layers: align them, and find the first that differs",
       [options](const auto&) { options->layers = true; }, Count::flag},
      {"--quick", "", "Below fp32, judge by the outputs alone, which hide many faults",
       [options](const auto&) { options->quick = true; }, Count::flag},
  };
  add_criteria_arguments(command.arguments, options->criteria);
  command.run = [options](const Progress& progress) {
    options->settings.progress = progress;
    return describe(diff(*options));
  };
  return command;
}

}  // namespace twinrun::cli
