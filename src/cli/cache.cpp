#include "cli/arguments.h"

namespace twinrun::cli {

Command cache_command() {
  const auto options = std::make_shared<CacheOptions>();
  Command command{.name = "cache",
                  .summary = "List, fill, verify or prune the cache of models",
                  .examples =
                      "  twinrun cache fetch zoo.yaml hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx\n"
                      "  twinrun cache prune --max-size 20G --max-age 30\n"
                      "  twinrun cache prune --max-size 0 --host jetson"};
  command.arguments = {
      {"ACTION", "", "list, fetch, verify or prune", [options](const auto& text) { options->action = text; },
       Count::required},
      {"SOURCES", "", "fetch: manifests, folders or models",
       [options](const auto& text) { options->sources.push_back(text); }, Count::repeated},
      {"--max-size", "SIZE", "prune: down to this, as in 20G, the least recently used first",
       [options](const auto& text) { options->max_bytes = bytes_from(text, "--max-size"); }},
      {"--max-age", "DAYS", "prune: what has not been used for so long",
       [options](const auto& text) { options->max_age_days = number_from(text, "--max-age", 0); }},
      {"--host", "NAME", "list, prune: what host= has left on that machine",
       [options](const auto& text) { options->host = text; }},
      {"--python", "PATH",
       "The interpreter there, as with python=", [options](const auto& text) { options->python = text; }},
      {"--timeout", "SECONDS", "fetch: the longest silence of a server (default: 60)",
       [options](const auto& text) { options->settings.timeout_s = number_from(text, "--timeout", 0.001); }},
  };
  add_selection_arguments(command.arguments, options->selection);
  add_cache_arguments(command.arguments, options->settings);
  command.run = [options](const Progress& progress) {
    options->settings.progress = progress;
    return describe(cache(*options));
  };
  return command;
}

}  // namespace twinrun::cli
