#include "suite/fingerprint.h"

#include <algorithm>
#include <ranges>

#include <fmt/ranges.h>
#include <fmt/std.h>

#include "core/arrays.h"
#include "data/shard.h"
#include "evaluation/dataset/plan.h"
#include "formats/digest.h"
#include "model/format.h"
#include "model/source.h"
#include "runtime/registry.h"
#include "runtime/remote.h"
#include "sequence/shipped_files.h"
#include "suite/folder.h"

namespace twinrun {
namespace {

void add_stamps(const fs::path& path, std::string& text) {
  if (!fs::is_directory(path)) {
    text += fmt::format("{} {}\n", path.string(), stamp_of(path));
    return;
  }
  for (const auto& entry : fs::directory_iterator(path)) add_stamps(entry.path(), text);
}

void add_model_stamps(const fs::path& model, std::string& text) {
  for (const fs::path& file : model_files(model)) add_stamps(file, text);
  for (const fs::path& file : shipped_files(model)) add_stamps(file, text);
}

std::vector<fs::path> local_files(const SuiteModel& model) {
  std::vector<fs::path> files = {model.source, model.original};
  for (const InputPath& input : model.inputs.paths) files.push_back(input.path);
  try {
    if (model.eval) std::ranges::copy(make_plan(model.eval->dataset).files, std::back_inserter(files));
    const fs::path source = model.source;
    if (!is_onnx_file(source) || !fs::is_regular_file(source)) return files;
    std::ranges::copy(data_sets_of(source), std::back_inserter(files));
    files.push_back(source.parent_path() / "data.json");
    std::ranges::copy(model_files(source) | std::views::drop(1), std::back_inserter(files));
  } catch (const Error&) {
    return files;  // Running the case will report the error.
  }
  return files;
}

}  // namespace

std::string runtime_stamp(const std::string& spec, double timeout_s) {
  std::string text = spec;
  if (const BackendSpec parsed = parse_backend(spec); is_remote(parsed))
    text += remote_runtime_stamp(parsed, timeout_s);
  for (const fs::path& file : runtime_files(parse_backend(spec))) add_stamps(file, text);
  return text;
}

std::string case_stamp(const CaseSetup& setup, const std::string& runtime_stamps) {
  const SuiteModel& model = setup.model;
  const Criteria& criteria = model.criteria;
  const Settings& settings = setup.settings;
  std::string text =
      fmt::format("{}\n", std::tuple(model.name, runtime_stamps, setup.repro.string() + setup.fixed.string(),
                                     settings.seed, settings.timeout_s, settings.memory_bytes, model.inputs.shapes,
                                     model.inputs.fills, model.inputs.seeded_samples, criteria.ignored_outputs,
                                     to_string(criteria.precision.value_or(Precision::fp64)), criteria.tolerance.atol,
                                     criteria.tolerance.rtol));
  try {
    // A cached file (one with a lease) has its hash in its path, so the path alone identifies it.
    for (const store::Stored* file : {&setup.local.model, &setup.local.original}) {
      text += file->path;
      if (!file->lease) add_model_stamps(file->path, text);
    }
    for (const InputPath& input : model.inputs.paths) add_stamps(input.path, text);
    for (const fs::path& folder : setup.local.data_sets)
      add_stamps(folder, text), add_stamps(folder.parent_path() / "data.json", text);
    if (const auto& gate = model.bench) {
      text += fmt::format("{}", std::tuple(gate->max_ms, gate->min_speedup, gate->options.max_slowdown,
                                           gate->options.iterations, gate->options.time_limit_s));
      add_stamps(gate->options.baseline, text);
    }
    if (const auto& gate = model.eval) {
      const Plan plan = make_plan(gate->dataset);
      text += fmt::format(
          "{}", std::tuple(gate->contrast.metric, gate->contrast.max_drop, gate->reference, samples_stamp(plan)));
      for (const std::string& name : plan.recipe.classes) text += name + "\n";
      for (const fs::path& file : plan.files) add_stamps(file, text);
    }
  } catch (const std::exception&) {
    return "";  // Running the case will report the error.
  }
  return sha256_of_text(text);
}

std::string suite_fingerprint(const SuitePlan& plan, const SuiteOptions& options, const Provenance& provenance) {
  const Settings& settings = options.settings;
  std::string text =
      fmt::format("{}", std::tuple(provenance.version, names_of(plan.models), plan.reference, options.locate,
                                   settings.seed, settings.timeout_s, settings.memory_bytes));
  if (options.fix) text += "fix";
  for (const SuiteBackend& backend : plan.backends) text += fmt::format("{}", std::tie(backend.name, backend.spec));
  for (const FileHash& file : provenance.files) text += file.sha256;
  for (const SuiteModel& model : plan.models) {
    for (const fs::path& file : local_files(model)) text += content_stamp(file);
  }
  return sha256_of_text(text);
}

}  // namespace twinrun
