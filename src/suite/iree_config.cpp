#include "suite/iree_config.h"

#include <fmt/format.h>

#include "core/text_file.h"
#include "formats/yaml.h"
#include "runtime/spec.h"

namespace twinrun {
namespace {

// These files are JSON5, which is valid YAML once its comments and tabs are blanked out. Line breaks are kept, so that
// the YAML reader's errors name the right line.
std::string without_comments(std::string text) {
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"' || text[at] == '\'') {
      for (const char quote = text[at++]; at < text.size() && text[at] != quote;) at += text[at] == '\\' ? 2 : 1;
      continue;
    }
    const bool is_block = text.compare(at, 2, "/*") == 0;
    const size_t end = is_block                         ? std::min(text.find("*/", at + 2), text.size()) + 2
                       : text.compare(at, 2, "//") == 0 ? text.find_first_of("\r\n", at)
                                                        : at + (text[at] == '\t' ? 1 : 0);
    for (size_t i = at; i < std::min(end, text.size()); ++i) text[i] = text[i] == '\n' ? '\n' : ' ';
  }
  return text;
}

// "tests/...::test_models[mnist/model/mnist-12.onnx]" and "onnx/node/generated/test_abs" give mnist-12 and test_abs.
std::string base_name_of(const std::string& id) {
  if (id.ends_with(']')) return fs::path(id.substr(id.find('[') + 1)).stem();
  return fs::path(id.substr(id.rfind(':') + 1)).filename();
}

}  // namespace

IreeConfig read_iree_config(const fs::path& path) {
  const Setting file = Setting::parse(without_comments(read_text(path)), path, path.parent_path());
  IreeConfig config{.backend = {file.at("config_name").text(), "iree"}};
  const std::string reason = "listed in " + path.filename().string();
  const Expectation skipped{.reason = reason, .skip = true};
  // iree-test-suites compares the outputs as part of the run, so a mismatch is a failure to run there.
  const Expectation fails_to_run{{"run", "compare"}, "", reason};
  // Its operator tests are imported beforehand, so their lists do not tell a failed import from a failed compilation.
  const Expectation fails_to_build{{"import", "compile"}, "", reason};
  // These are in the order of the choices in take_outcomes.
  const std::vector<Expectation> outcomes = {
      {}, skipped, {{"import"}, "", reason}, {{"compile"}, "", reason}, fails_to_run};
  const auto take_compile_flags = [&](const Setting& flags) {
    for (const Setting& flag : flags.items())
      config.backend.spec = with_option(config.backend.spec, {"flag", flag.text()});
  };
  const auto take_run_flags = [&](const Setting& flags) {
    constexpr std::string_view device = "--device=";
    for (const Setting& flag : flags.items()) {
      if (!flag.text().starts_with(device))
        flag.fail(fmt::format("has '{}', which is not supported: only --device= is. Take it out", flag.text()));
      config.backend.spec = with_option(config.backend.spec, {"device", flag.text().substr(device.size())});
    }
  };
  const auto take_outcomes = [&](const Setting& tests) {
    config.expectations.otherwise = skipped;
    for (const Setting& test : tests.entries()) {
      (test.key() == "default" ? config.expectations.otherwise
                               : config.expectations.by_base_name[base_name_of(test.key())]) =
          outcomes[test.choice({"pass", "skip", "fail-import", "fail-compile", "fail-run"})];
    }
  };
  const auto all_are = [&](const Expectation& outcome) {
    return [&, outcome](const Setting& tests) {
      for (const Setting& test : tests.items()) {
        Expectation& expected = config.expectations.by_base_name[base_name_of(test.text())];
        if (!expected.skip) expected = outcome;
      }
    };
  };
  file.read({{"config_name"},
             {"iree_compile_flags", take_compile_flags},
             {"iree_run_module_flags", take_run_flags},
             {"tests_and_expected_outcomes", take_outcomes},
             {"skip_compile_tests", all_are(skipped)},
             {"skip_run_tests", all_are(skipped)},
             {"expected_compile_failures", all_are(fails_to_build)},
             {"expected_run_failures", all_are(fails_to_run)}});
  return config;
}

}  // namespace twinrun
