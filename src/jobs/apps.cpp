// apps and watch.
#include "twinrun/apps.h"

#include <algorithm>

#include "apps/stages.h"
#include "core/arrays.h"
#include "core/fail.h"
#include "core/text.h"
#include "data/box_sets.h"
#include "data/provenance.h"
#include "formats/box_rows.h"
#include "jobs/compare.h"
#include "runtime/spec.h"
#include "store/staged_folder.h"
#include "watch/saved.h"

namespace twinrun {
namespace {

constexpr std::array recipe_files = {"reference.yaml", "test.yaml"};

BackendReport report_of(const Watched& watched, const std::string& given) {
  const WatchedCall& first = *watched.calls.front();
  return {.name = given, .backend = first.runtime, .model = first.model.empty() ? first.network : first.model.string()};
}

void check_before_running(const AppsOptions& options) {
  for (const BoxSource* source : {&options.boxes.reference, &options.boxes.test}) {
    const bool is_given = !source->format.empty() || !source->columns.empty();
    if (is_given || !options.boxes.test.format.empty() || !options.boxes.test.columns.empty())
      box_layout(source->format, source->columns);
  }
}

}  // namespace

CompareResult apps(AppsOptions options) {
  options.boxes.test = with_columns_of(options.boxes.reference, options.boxes.test);
  check_before_running(options);
  const ProgramInputs inputs = list_program_inputs(options.inputs);
  std::optional<StagedFolder> recipes;
  if (!options.recipes.empty()) recipes.emplace(options.recipes, recipe_files[0], "--recipes");
  const Scratch scratch;
  const std::array texts = {options.reference, options.test};
  AppSides sides;
  for (size_t side = 0; side < 2; ++side) {
    if (std::error_code no_path; fs::is_directory(texts[side], no_path)) {
      sides[side].watched = open_watched(texts[side], inputs);
    } else {
      sides[side].program.emplace(split_words(texts[side]), side == 0 ? "the reference" : "the app", inputs,
                                  options.settings);
    }
  }
  for (size_t side = 0; side < 2; ++side) {
    if (sides[side].program) sides[side].watched = sides[side].program->run(scratch.path() / std::to_string(side));
  }
  // The programs themselves show what they make of their inputs, whichever files lie beside their models.
  const auto locate_in_network = [](const LocateOptions& asked) { return locate(asked, {}); };
  Comparison comparison = compare_stages(sides, inputs, options, {locate_in_network, run, diff}, scratch.path());
  comparison.scope = "programs";
  comparison.scope_text = "Two whole programs, on these inputs.";
  comparison.reference = report_of(sides[0].watched, texts[0]);
  comparison.test = report_of(sides[1].watched, texts[1]);
  const AppStages& stages = comparison.stages.value();
  if (recipes && (stages.reference_recipe.empty() || stages.test_recipe.empty())) {
    comparison.notes.emplace_back("No recipes were written, since they could not be recovered from picture files.");
  } else if (recipes) {
    write_file(recipes->path() / recipe_files[0], stages.reference_recipe);
    write_file(recipes->path() / recipe_files[1], stages.test_recipe);
    recipes->publish([](const std::string& name) { return std::ranges::count(recipe_files, name) > 0; });
    comparison.notes.push_back(fmt::format(
        "`twinrun eval {} --model MODEL --data DATASET` says what that recipe costs in accuracy, beside {}.",
        shell_quoted(options.recipes / recipe_files[1]), recipe_files[0]));
  }
  CompareResult result{"apps",       comparison.verdict, inputs.files.size(), false,
                       {comparison}, inputs.notes,       this_machine()};
  result.provenance.settings = {{"reference", options.reference}, {"test", options.test}, {"inputs", options.inputs}};
  return result;
}

WatchResult watch(const WatchOptions& options) {
  const ProgramInputs inputs = list_program_inputs(options.inputs);
  // One word may be a whole command, as apps takes it.
  const bool is_one_text = options.command.size() == 1 && !fs::exists(options.command.front());
  const Program program(is_one_text ? split_words(options.command.front()) : options.command, "the program", inputs,
                        options.settings);
  StagedFolder folder(options.save, watch_index, "--save");
  const Watched watched = program.run(folder.path());
  save_watched(folder.path(), watched, inputs);
  WatchResult result{options.save, inputs.files.size(), {}, inputs.notes, this_machine()};
  for (const WatchedCalls& calls : by_network(watched.calls)) {
    WatchedNetwork& network =
        result.networks.emplace_back(calls.front()->runtime, calls.front()->title(), calls.size());
    std::ranges::transform(calls.front()->tensors(inward), std::back_inserter(network.inputs), port_of);
    std::ranges::transform(calls.front()->tensors(outward), std::back_inserter(network.outputs), port_of);
  }
  folder.publish([](const std::string& name) {
    return name == watch_index || name == "models" || (name.size() == 6 && parse_integer(name));
  });
  return result;
}

}  // namespace twinrun
