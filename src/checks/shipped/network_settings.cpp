#include "checks/shipped/network_settings.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <nlohmann/json.hpp>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/text.h"
#include "metrics/statistics.h"
#include "model/format.h"
#include "sequence/model_config.h"
#include "verdict/pairing.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

// A file keeps its numbers as float32, and a converter has computed some of them in that.
bool are_same_setting(const Json& a, const Json& b) {
  if (a.is_number() && b.is_number())
    return std::abs(a.get<double>() - b.get<double>()) <= policy::same_weight_error * std::abs(b.get<double>());
  if (a.is_array() && b.is_array()) return std::ranges::equal(a, b, are_same_setting);
  if (!a.is_object() || !b.is_object()) return a == b;
  return std::ranges::all_of(a.items(), [&](const auto& item) {
    return !b.contains(item.key()) || are_same_setting(item.value(), b.at(item.key()));
  });
}

std::string setting_text(const Json& value) {
  if (value.is_number()) return fmt::format("{:.7g}", value.get<double>());
  if (value.is_array() && !value.empty()) {
    const std::vector<double> numbers = value;
    return fmt::format("from {:.4g} to {:.4g} with a mean of {:.4g}", numbers.front(), numbers.back(),
                       std::reduce(numbers.begin(), numbers.end()) / static_cast<double>(numbers.size()));
  }
  if (!value.is_object()) return value.is_string() ? value.get<std::string>() : shown(value);
  std::vector<std::string> parts;
  for (const auto& item : value.items())
    parts.push_back((item.key() == "type" || item.key() == "factors" ? "" : item.key() + " ") +
                    setting_text(item.value()));
  return join(parts, ", ");
}

// What giving the reference the test side's value does to the first output. All are relative errors.
struct SettingTrial {
  double effect = 0;
  double error = 0;  // Between the two sides.
  double left = 0;   // The same, once the reference has that value.

  bool has_effect() const { return !(effect <= policy::noise_limit * rounding_unit(Precision::fp32)); }
  // Quantization may undo a smaller effect by chance, and then nothing says whether the value is used.
  bool is_seen() const { return effect > error; }
  bool is_ignored() const { return is_seen() && left * left > error * error + effect * effect / 2; }
  std::string text() const {
    const std::string moved = ". With that value the reference's output moves by " + percent_text(effect);
    if (!(left < error))
      return fmt::format("{} on these prompts, which does not show in the test side's error of {}", moved,
                         percent_text(error));
    return fmt::format("{}, and is within {} of the test side's, in place of {}", moved, percent_text(left),
                       percent_text(error));
  }
};

SettingTrial try_setting(const SinglePass& pass, const std::string& name, const Json& value) {
  const Tensors inputs = pass.samples.at(pass.index).tensors;
  const Tensors theirs = pass.reference->run(inputs);
  const Tensors ours = pass.test->run(inputs);
  const Pair output = pair_outputs(names_of(theirs), names_of(ours), {}).pairs.at(0);
  Runner changed(pass.reference->side().with(Option{"setting." + name, dump_json(value)}));
  const Tensor& expected = at(theirs, output.reference);
  const Tensor& got = at(ours, output.test);
  const Tensor moved = at(changed.run(inputs), output.reference);
  if (got.shape() != expected.shape()) fail_runtime("the two sides' outputs have other shapes");
  const double size = std::sqrt(statistics(expected, expected).reference_squares);
  const auto apart = [&](const Tensor& a, const Tensor& b) { return std::sqrt(statistics(a, b).error_squares) / size; };
  return {apart(expected, moved), apart(expected, got), apart(moved, got)};
}

}  // namespace

ShippedFinding compare_network_settings(ShippedPair& pair, const std::function<std::vector<SinglePass>()>& passes) {
  const auto [reference, test] = pair.ask("network_settings", Json());
  ShippedFinding found{.has_compared = false};
  // Some converters take the few positions off that a model keeps for itself.
  const std::array contexts = {read_model_config(pair.folder(0)).context, read_model_config(pair.folder(1)).context};
  if (const int64_t theirs = contexts[0].value_or(0), ours = contexts[1].value_or(theirs);
      2 * ours <= theirs && theirs > 0)
    found.notes.push_back(fmt::format(
        "The test side states a context of {} tokens, and the reference {}. Runtimes take that as their limit.", ours,
        theirs));
  std::vector<std::string> one_sided;
  for (const auto& [name, theirs] : reference.items()) {
    if (!test.contains(name)) {
      one_sided.push_back(theirs.at("key"));
      continue;
    }
    found.has_compared = true;
    const Json& ours = test.at(name);
    // What a runtime takes for a missing value is its own choice.
    const bool is_stated = ours.value("is_stated", true);
    if (are_same_setting(ours.at("value"), theirs.at("value")) || (!is_stated && theirs.value("is_idle", false)))
      continue;
    const std::string text = fmt::format("{} is {}, and the reference's {} is {}", ours.at("key").get<std::string>(),
                                         is_stated ? setting_text(ours.at("value")) : "missing",
                                         theirs.at("key").get<std::string>(), setting_text(theirs.at("value")));
    const SinglePass pass = passes().at(0);
    if (!is_transformers_folder(pass.reference->side().model)) {
      found.doubt = text + ". Only a transformers folder can be run with another value, to see whether that matters.";
      continue;
    }
    SettingTrial trial;
    try {
      trial = try_setting(pass, name, ours.at("value"));
    } catch (const Error& error) {
      found.doubt =
          fmt::format("{}. The reference cannot be run with that value: {}.", text, first_line(error.what(), 120));
      continue;
    }
    if (!trial.has_effect()) {
      found.doubt = text + ". That changes nothing on these prompts, and may on longer ones.";
    } else if (trial.is_ignored()) {
      found.notes.push_back(text + ", but the test side answers as if it had the reference's.");
    } else if (!is_stated && !trial.is_seen()) {
      found.doubt = text + ". Its effect on these prompts is too small to tell what the runtime takes in its place.";
    } else {
      found.cause = {CauseKind::config, text + trial.text(), pair.advice("")};
      break;
    }
  }
  if (!one_sided.empty())
    found.coverage = fmt::format("No setting that both sides state makes a difference. Only the reference states {}.",
                                 quoted_list(one_sided));
  return found;
}

}  // namespace twinrun
