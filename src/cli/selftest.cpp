#include "twinrun/selftest.h"

#include "cli/arguments.h"

namespace twinrun::cli {

Command selftest_command() {
  const auto options = std::make_shared<SelftestOptions>();
  Command command{.name = "selftest",
                  .summary = "Check that the back ends work on this machine",
                  .examples =
                      "  twinrun selftest\n"
                      "  twinrun selftest --on tensorrt --on torch:device=cuda --json selftest.json"};
  command.arguments = {
      {"--on", "BACKEND", "A back end to check; may be repeated (default: all that are installed)",
       [options](const auto& text) { options->backends.push_back(text); }, Count::repeated},
      {"--timeout", "SECONDS", "The longest that one load or one run may take (default: 600)",
       [options](const auto& text) { options->settings.timeout_s = number_from(text, "--timeout", 0.001); }},
  };
  command.run = [options](const Progress& progress) {
    options->settings.progress = progress;
    return describe(selftest(*options));
  };
  return command;
}

}  // namespace twinrun::cli
