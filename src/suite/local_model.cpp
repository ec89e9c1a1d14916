#include "suite/local_model.h"

#include <algorithm>
#include <array>

#include "core/fail.h"
#include "core/url.h"
#include "evaluation/dataset/plan.h"
#include "model/format.h"
#include "model/source.h"
#include "suite/folder.h"
#include "suite/trust.h"

namespace twinrun {
namespace {

// Catches mistakes in the manifest at the fetch stage. Found later, they could be recorded as a back end's expected
// failure, or make a model be compared with itself.
void require_files(const SuiteModel& model, const LocalModel& local) {
  std::vector<fs::path> files = {model_file(local.original.path), model.bench ? model.bench->options.baseline : ""};
  for (const InputPath& input : model.inputs.paths) files.push_back(input.path);
  for (const fs::path& file : files) {
    if (!file.empty() && !fs::exists(file)) fail_input("there is no file {}", file.string());
  }
  if (!model.eval) return;
  const Recipe recipe = make_plan(model.eval->dataset).recipe;
  const std::string config = model.eval->dataset.config;
  for (const std::string& spec : recipe.backends) {
    if (parse_backend(spec).option("model"))
      fail_input(
          "{} gives a back end a model of its own, and a suite uses the manifest's back ends. Take that out, and give "
          "the case `model` and `original`",
          config);
  }
  if (!model.source.empty() && !recipe.model.empty() && resolved(recipe.model) != resolved(model.source) &&
      model.original.empty() && !model.eval->reference && !recipe.reference)
    fail_input("{} names another model than the case does. Say with `original` which of them the reference runs",
               config);
}

}  // namespace

LocalModel fetch_files(const SuiteModel& model, const Settings& settings, bool allow_code) {
  LocalModel local;
  try {
    const std::string source =
        model.source.empty() ? make_plan(model.eval->dataset).recipe.model.string() : model.source;
    local.model = fetch_source(source, settings);
    const bool is_archive = fs::is_directory(local.model.path);
    if (is_archive) local.model.path = model_in(local.model.path, source);
    if (!fs::exists(model_file(local.model.path))) fail_input("there is no model {}", source);
    if (!model.original.empty()) local.original = fetch_model(model.original, settings);
    require_files(model, local);
    if (!allow_code) std::ranges::for_each(std::array{local.model.path, local.original.path}, refuse_code_in_file);
    if (model.inputs.paths.empty() && model.original.empty() && (is_archive || !is_url(source)))
      local.data_sets =
          data_sets_of(is_archive ? local.model.path : fs::path(source.substr(0, source.rfind("#sha256="))));
  } catch (const std::exception& error) {
    local.failure = {.message = error.what(), .stage = "fetch"};
  }
  return local;
}

}  // namespace twinrun
