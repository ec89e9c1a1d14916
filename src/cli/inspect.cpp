#include "cli/arguments.h"

namespace twinrun::cli {

Command inspect_command() {
  const auto model = std::make_shared<std::string>();
  return {
      .name = "inspect",
      .summary = "Show a model's inputs, outputs, operators and precision",
      .examples = "  twinrun inspect net.onnx",
      .arguments = {{"MODEL", "", "The model to show", [model](const auto& text) { *model = text; }, Count::required}},
      .run = [model](const Progress&) { return describe(inspect(*model)); }};
}

}  // namespace twinrun::cli
