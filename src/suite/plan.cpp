#include "suite/plan.h"

#include <algorithm>

#include "core/arrays.h"
#include "core/fail.h"
#include "data/shard.h"
#include "execution/runner.h"
#include "runtime/built_ins.h"
#include "suite/iree_config.h"
#include "suite/trust.h"

namespace twinrun {
namespace {

SuiteBackend named(SuiteBackend backend) {
  if (backend.name.empty()) backend.name = parse_backend(backend.spec).option("name").value_or(backend.spec);
  return backend;
}

std::vector<SuiteBackend> choose_backends(const Manifest& manifest, const SuiteOptions& options,
                                          Expectations& expectations) {
  std::vector<SuiteBackend> listed;
  std::ranges::transform(manifest.backends, std::back_inserter(listed), named);
  std::vector<SuiteBackend> chosen;
  for (const std::string& text : options.backends) {
    const auto found = std::ranges::find(listed, text, &SuiteBackend::name);
    chosen.push_back(found != listed.end() ? *found : named({.spec = text, .from_command_line = true}));
  }
  for (const fs::path& path : options.iree_configs) {
    IreeConfig config = read_iree_config(path);
    chosen.push_back(config.backend);
    expectations.add(config.backend.name, std::move(config.expectations));
  }
  if (!chosen.empty()) return chosen;
  return listed.empty() ? std::vector{named({.spec = usual_runtime_spec})} : listed;
}

void check_spec(const std::string& spec, bool from_command_line, const SuiteOptions& options) {
  if (!from_command_line && !options.allow_code) refuse_code_in_spec(spec);
  const BackendSpec parsed = parse_backend(spec);
  if (parsed.option("model"))
    fail_input("a back end of a suite runs each of its models, so {} cannot have model=", parsed.name);
  backend_for(parsed, options.settings);
}

}  // namespace

SuitePlan plan_suite(const SuiteOptions& options) {
  if (options.shard) check_shard(*options.shard);
  if (options.shard && options.update_expectations)
    fail_input("shards would write over each other's expectations. Use --update-expectations without --shard");
  const Manifest manifest = read_manifest(options.suite);
  SuitePlan plan{
      .expectations = Expectations(options.expectations.empty() ? manifest.expectations : options.expectations),
      .models = select(manifest.models, options.selection),
      .reference = options.reference.empty() ? manifest.reference : options.reference,
      .all_models = names_of(manifest.models)};
  if (options.update_expectations) check_writable(plan.expectations.path());
  plan.backends = choose_backends(manifest, options, plan.expectations);
  for (const SuiteBackend& backend : plan.backends) {
    if (std::ranges::count(plan.backends, backend.name, &SuiteBackend::name) > 1)
      fail_input("the back end '{}' is given twice", backend.name);
    if (!options.list) check_spec(backend.spec, backend.from_command_line, options);
  }
  if (!plan.reference.empty() && !options.list) check_spec(plan.reference, !options.reference.empty(), options);
  for (size_t model = 0; model < plan.models.size(); ++model) {
    const std::vector<std::string>& allowed = plan.models[model].backends;
    if (!options.allow_code && !options.list) refuse_code_in_model(plan.models[model]);
    for (size_t backend = 0; backend < plan.backends.size(); ++backend) {
      if (!allowed.empty() && std::ranges::count(allowed, plan.backends[backend].name) +
                                      std::ranges::count(allowed, plan.backends[backend].spec) ==
                                  0)
        continue;
      if (belongs_to_shard(options.shard, model)) plan.cases.push_back({model, backend, plan.total_cases});
      ++plan.total_cases;
    }
  }
  if (plan.total_cases == 0) fail_input("none of the chosen models is meant for the chosen back ends");
  return plan;
}

}  // namespace twinrun
