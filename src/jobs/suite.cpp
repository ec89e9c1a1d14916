// The suite command.
#include "twinrun/suite.h"

#include <chrono>

#include <fmt/ranges.h>

#include "core/arrays.h"
#include "data/provenance.h"
#include "jobs/suite_case.h"
#include "runtime/built_ins.h"
#include "runtime/remote.h"
#include "suite/conclusion.h"
#include "suite/fingerprint.h"
#include "suite/schedule.h"

namespace twinrun {

SuiteResult suite(const SuiteOptions& options) {
  const auto start = std::chrono::steady_clock::now();
  SuitePlan plan = plan_suite(options);
  const auto baseline = options.baseline.empty() ? std::nullopt : std::optional(SuiteBaseline(options.baseline));
  SuiteResult result{.suite = options.suite, .backends = names_of(plan.backends), .provenance = this_machine()};
  for (const auto& [model, backend, place] : plan.cases)
    result.cases.push_back({.model = plan.models[model].name,
                            .backend = plan.backends[backend].name,
                            .place = place,
                            .tags = plan.models[model].tags});
  std::vector<fs::path> files = options.iree_configs;
  files.insert(files.begin(), {options.suite, plan.expectations.path(), options.baseline});
  Provenance& provenance = result.provenance;
  provenance.files = hash_files(files);
  provenance.seed = options.settings.seed;
  provenance.settings = {{"reference", plan.reference}, {"cases", std::to_string(plan.total_cases)}};
  for (const SuiteBackend& backend : plan.backends) provenance.settings["backend:" + backend.name] = backend.spec;
  if (options.list) return result;
  if (!options.expectations.empty() && !options.update_expectations && !fs::exists(options.expectations))
    result.notes.push_back(
        fmt::format("There is no file {}, so every case is expected to pass.", options.expectations.string()));

  for (const SuiteBackend& backend : plan.backends) {
    if (backend.spec == (plan.reference.empty() ? plain_runtime_spec : plan.reference))
      result.notes.push_back(
          fmt::format("{} is the reference too, so a model without test data or an original is held against itself.",
                      backend.name));
  }
  result.shard = options.shard;
  if (result.shard) result.shard->fingerprint = suite_fingerprint(plan, options, provenance);
  const Shard part = options.shard.value_or(Shard{});
  const Selection& chosen = options.selection;
  Journal journal(options, fmt::format("{}", std::tuple(resolved(options.suite).string(), result.backends, chosen.names,
                                                        chosen.tags, chosen.excluded, part.index, part.count)));
  run_cases(plan, options, run_case, journal, result);
  for (const SuiteBackend& backend : plan.backends) note_host(provenance, parse_backend(backend.spec));
  if (!plan.reference.empty()) note_host(provenance, parse_backend(plan.reference));
  for (SuiteCase& tested : result.cases) plan.expectations.judge(tested);
  conclude(result);
  if (baseline) baseline->mark_changes(result, plan.all_models);
  if (options.update_expectations) update_expectations(plan.expectations, result);
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return result;
}

}  // namespace twinrun
