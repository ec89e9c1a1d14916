#include <nlohmann/json.hpp>

#include "cli/arguments.h"
#include "describe/shards.h"
#include "suite/conclusion.h"
#include "suite/plan.h"

namespace twinrun::cli {

void add_selection_arguments(Arguments& arguments, Selection& selection) {
  arguments.insert(arguments.end(), {{"--only", "NAME", "Only this model; * and ? make it a pattern",
                                      [&](const auto& text) { selection.names.push_back(text); }, Count::repeated},
                                     {"--tag", "TAG", "Only the models with this tag",
                                      [&](const auto& text) { selection.tags.push_back(text); }, Count::repeated},
                                     {"--exclude", "NAME", "Leave out a name, a pattern or a tag",
                                      [&](const auto& text) { selection.excluded.push_back(text); }, Count::repeated}});
}

Command suite_command() {
  const auto options = std::make_shared<SuiteOptions>();
  const auto flag = [&](const char* name, const char* help, bool& field) {
    return Argument{name, "", help, [&field](const auto&) { field = true; }, Count::flag};
  };
  const auto path = [&](const char* name, const char* value, const char* help, fs::path& field) {
    return Argument{name, value, help, [&field](const auto& text) { field = text; }};
  };
  Command command{.name = "suite",
                  .summary = "Many models on many back ends, with strict expected failures",
                  .examples =
                      "  twinrun suite zoo.yaml --tag small --junit zoo.xml\n"
                      "  twinrun suite onnx/backend/test/data/node --on onnxruntime --on openvino"};
  command.arguments = {
      {"SUITE", "", "A manifest, or a folder in ONNX's test layout",
       [options](const auto& text) { options->suite = text; }, Count::required},
      {"--on", "BACKEND", "A back end of the manifest, by name, or any other",
       [options](const auto& text) { options->backends.push_back(text); }, Count::repeated},
      {"--iree-config", "FILE", "A configuration of iree-test-suites: one back end and its expectations",
       [options](const auto& text) { options->iree_configs.emplace_back(text); }, Count::repeated},
      {"--ref", "BACKEND", "The reference for models without test data (default: onnxruntime:opt=none)",
       [options](const auto& text) { options->reference = text; }},
      flag("--list", "Only list the cases", options->list),
      flag("--allow-code", "Let the manifest run commands, Python and libraries", options->allow_code),
      path("--expectations", "FILE", "The expected failures (default: beside the manifest, or in the folder)",
           options->expectations),
      flag("--update-expectations", "Rewrite them to what happens", options->update_expectations),
      path("--baseline", "FILE", "An earlier run's JSON, to show what has changed", options->baseline),
      flag("--locate", "Find the culprit of each mismatch, and write its reproducer", options->locate),
      flag("--fix", "Try to repair each model that mismatches", options->fix),
      {"--jobs", "N", "Cases at once (default: one for each core)",
       [options](const auto& text) { options->jobs = count_from(text, "--jobs", 1); }},
      {"--memory", "SIZE", "The most that one worker may hold, as in 4G",
       [options](const auto& text) { options->settings.memory_bytes = bytes_from(text, "--memory"); }},
      path("--out", "FOLDER", "For the journal and the reproducers (default: in the cache)", options->out),
      flag("--resume", "Keep the cases that the last such run finished", options->resume),
  };
  add_selection_arguments(command.arguments, options->selection);
  add_shard_arguments(command, options->shard);
  add_settings_arguments(command.arguments, options->settings);
  command.run = [options](const Progress& progress) {
    options->settings.progress = progress;
    return describe(suite(*options));
  };
  command.cluster->on_resubmit = {"--resume"};
  command.cluster->check = [options] { plan_suite(*options); };
  command.cluster->merge = [options](const std::vector<fs::path>& files) {
    SuiteResult result = merge_suite(read_shards(files));
    if (options->update_expectations) {
      SuitePlan plan = plan_suite(*options);
      update_expectations(plan.expectations, result);
    }
    return describe(result);
  };
  return command;
}

}  // namespace twinrun::cli
