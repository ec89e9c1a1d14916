#include "twinrun/selftest.h"

#include <algorithm>

#include "core/fail.h"
#include "core/text.h"
#include "data/provenance.h"
#include "execution/model_on_backend.h"
#include "runtime/spec.h"
#include "selftest/conformance.h"

namespace twinrun {
namespace {

std::vector<std::string> installed_runtimes(const Settings& settings, std::vector<std::string>& notes) {
  std::vector<std::string> specs;
  std::vector<std::string> absent;
  std::vector<std::string> without_cases;
  for (const BackendStatus& status : backends(settings).backends) {
    if (!status.available) {
      absent.push_back(status.name);
    } else if (!status.version.empty()) {  // What has no version is no runtime, but a way to run the user's program.
      const Capabilities capabilities = backend_for({.name = status.name}, settings)->capabilities();
      (has_conformance_cases(capabilities) ? specs : without_cases).push_back(status.name);
    }
  }
  if (!absent.empty())
    notes.push_back(fmt::format("Not here, and not checked: {}. `twinrun backends` says why.", join(absent, ", ")));
  if (!without_cases.empty())
    notes.push_back(fmt::format("Not checked, as they take neither ONNX nor PyTorch: {}.", join(without_cases, ", ")));
  return specs;
}

}  // namespace

SelftestResult selftest(const SelftestOptions& options) {
  SelftestResult result{.provenance = this_machine()};
  const std::vector<std::string> specs =
      options.backends.empty() ? installed_runtimes(options.settings, result.notes) : options.backends;
  // Every spec is checked before any case runs.
  std::vector<ModelOnBackend> sides;
  for (const std::string& text : specs) {
    const BackendSpec spec = parse_backend(text);
    if (spec.option("model") || spec.option("weights"))
      fail_input("selftest brings its own models. Leave model= and weights= out of {}", spec.name);
    sides.push_back({.spec = spec, .label = label_of(spec, text), .backend = backend_for(spec, options.settings)});
    if (!has_conformance_cases(sides.back().backend->capabilities()))
      fail_input("the cases are ONNX and PyTorch models, and {} takes neither. An exec: command needs {{model}}",
                 sides.back().label);
  }
  for (ModelOnBackend& side : sides) {
    result.results.push_back(check_conformance(side, options.settings.progress));
    side.backend.reset();  // This ends its idle workers, which may hold a device that the next one needs.
  }
  if (!result.results.empty()) result.verdict = std::ranges::max(result.results, {}, &BackendSelftest::verdict).verdict;
  return result;
}

}  // namespace twinrun
