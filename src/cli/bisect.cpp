#include "twinrun/bisect.h"

#include "cli/arguments.h"

namespace twinrun::cli {

Command bisect_command() {
  const auto options = std::make_shared<BisectOptions>();
  Command command{.name = "bisect",
                  .summary = "Which release of the runtime changed the answers?",
                  .examples =
                      "  twinrun bisect net.onnx --inputs samples/ --repro repro/\n"
                      "  twinrun bisect net.pt2 net.onnx --test openvino --from 2025.1.0"};
  add_locate_arguments(command.arguments, options->locate);
  command.arguments.insert(command.arguments.end(),
                           {{"--from", "VERSION", "The oldest release to try (default: the oldest that pip has)",
                             [options](const auto& text) { options->from = text; }},
                            {"--to", "VERSION", "The newest release to try (default: the newest)",
                             [options](const auto& text) { options->to = text; }}});
  command.run = [options](const Progress& progress) {
    options->locate.compare.settings.progress = progress;
    return describe(bisect(*options));
  };
  return command;
}

}  // namespace twinrun::cli
