#include "suite/expectations.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/text.h"
#include "core/text_file.h"
#include "formats/yaml.h"
#include "suite/manifest.h"

namespace twinrun {
namespace {

constexpr int expectations_format_version = 1;

Expectation expectation_from(const Setting& entry) {
  if (!entry.is_map()) {
    entry.choice({"pass"});
    return {};
  }
  const bool skip = entry.find("skip") != nullptr;
  const Setting& reason = entry.at(skip ? "skip" : "reason");
  if (trimmed(reason.text()).empty()) reason.fail("is empty. Say why");
  Expectation expected{.reason = reason.text(), .skip = skip};
  if (skip) {
    entry.read({{"skip"}});
    return expected;
  }
  const std::vector<std::string> stages = {"fetch", "import", "compile", "run", "compare"};
  const std::vector<std::string> ways = {"mismatch", "inconclusive", "error",  "unsupported",
                                         "crash",    "timeout",      "memory", "no_reference"};
  entry.read({{"stage"}, {"reason"}, {"how", [&](const Setting& how) { expected.how = ways[how.choice(ways)]; }}});
  expected.stages = {stages[entry.at("stage").choice(stages)]};
  return expected;
}

std::string yaml_of(const Expectation& expected) {
  if (expected.skip) return fmt::format("{{skip: {}}}", yaml_text(expected.reason));
  if (expected.stages.empty()) return "pass";
  return fmt::format("{{stage: {}, {}reason: {}}}", expected.stages.front(),
                     expected.how.empty() ? "" : "how: " + expected.how + ", ", yaml_text(expected.reason));
}

bool is_met(const Expectation& expected, const Ending& ending) {
  // An absent runtime or a failed reference says nothing about the back end, so an entry must name it to expect it.
  const bool backend_was_not_tested = ending.how == "absent" || ending.how == "no_reference";
  return std::ranges::count(expected.stages, ending.stage) > 0 &&
         (expected.how.empty() ? !backend_was_not_tested : expected.how == ending.how);
}

}  // namespace

bool is_environment_failure(const Ending& ending) { return ending.stage == "fetch" || ending.how == "absent"; }

Expectations::Expectations(fs::path path) : path_(std::move(path)) {
  if (!fs::exists(path_)) return;
  const Setting file = Setting::load(path_);
  if (const Setting* version = file.find("version");
      version != nullptr && version->integer(1) > expectations_format_version)
    version->fail("is that of a later twinrun. Upgrade this one");
  file.read({{"version"}, {"backends"}});
  for (const Setting& backend : file.at("backends").entries()) {
    Entries& entries = own_[backend.key()];
    for (const Setting& entry : backend.entries()) {
      if (entry.key().find_first_of("*?") == std::string::npos) {
        entries.by_name[entry.key()] = expectation_from(entry);
      } else {
        entries.by_pattern.emplace_back(entry.key(), expectation_from(entry));
      }
    }
  }
}

Expectation Expectations::of(const std::string& backend, const std::string& model) const {
  if (const auto own = own_.find(backend); own != own_.end()) {
    if (own->second.by_name.contains(model)) return own->second.by_name.at(model);
    for (const auto& [pattern, expected] : own->second.by_pattern) {
      if (fits_pattern(pattern, model)) return expected;
    }
  }
  if (!imported_.contains(backend)) return {};
  const ImportedExpectations& imported = imported_.at(backend);
  const auto found = imported.by_base_name.find(fs::path(model).filename());
  return found == imported.by_base_name.end() ? imported.otherwise : found->second;
}

void Expectations::judge(SuiteCase& tested) const {
  const Expectation expected = of(tested.backend, tested.model);
  const std::string& how = tested.ending.how;
  tested.expected = expected.stages.empty()
                        ? ""
                        : fmt::format("{} at {}: {}", expected.how.empty() ? "a failure" : expected.how,
                                      join(expected.stages, " or "), expected.reason);
  if (how == "skipped" || how == "twinrun_unsupported") {
    tested.outcome = "skipped";
  } else if (how == "passed") {
    tested.outcome = expected.stages.empty() ? "passed" : "xpassed";
  } else {
    tested.outcome = is_met(expected, tested.ending) ? "xfailed" : "failed";
  }
}

size_t Expectations::update(const std::vector<SuiteCase>& cases) {
  size_t changes = 0;
  for (const SuiteCase& tested : cases) {
    if ((tested.outcome != "failed" && tested.outcome != "xpassed") || is_environment_failure(tested.ending)) continue;
    auto& entries = own_[tested.backend].by_name;
    entries.erase(tested.model);
    if (tested.outcome == "failed") {
      entries[tested.model] = {{tested.ending.stage},
                               tested.ending.how,
                               first_line(tested.message.empty() ? "no message" : tested.message, 200)};
    } else if (const Expectation wider = of(tested.backend, tested.model); wider.skip || !wider.stages.empty()) {
      entries[tested.model] = {};
    }
    ++changes;
  }
  if (changes > 0) write();
  return changes;
}

void Expectations::write() const {
  std::string text;
  for (const auto& [backend, entries] : own_) {
    if (entries.by_name.empty() && entries.by_pattern.empty()) continue;
    text += fmt::format("\n  {}:", yaml_text(backend));
    const auto add = [&](const auto& entry) {
      text += fmt::format("\n    {}: {}", yaml_text(entry.first), yaml_of(entry.second));
    };
    std::ranges::for_each(entries.by_pattern, add);
    std::ranges::for_each(entries.by_name, add);
  }
  write_file(path_,
             fmt::format("version: {}\nbackends:{}\n", expectations_format_version, text.empty() ? " {}" : text));
}

}  // namespace twinrun
