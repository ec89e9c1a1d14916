#include "cli/arguments.h"

namespace twinrun::cli {

Command backends_command() {
  return {.name = "backends",
          .summary = "List the runtimes that are here, and how to get the others",
          .examples = "  twinrun backends",
          .run = [](const Progress&) { return describe(backends()); }};
}

}  // namespace twinrun::cli
