#include "diagnosis/locate/finding.h"

#include <algorithm>
#include <array>
#include <functional>

#include <fmt/format.h>

namespace twinrun {

void add_finding(std::vector<Finding>& found, Finding finding) {
  const auto overlap = [](const auto& a, const auto& b) { return std::ranges::find_first_of(a, b) != a.end(); };
  const auto same = std::ranges::find_if(found, [&](const Finding& each) {
    return each.replay.has_value() == finding.replay.has_value() &&
           (overlap(each.fault_keys, finding.fault_keys) || overlap(each.culprit.nodes, finding.culprit.nodes));
  });
  if (same == found.end()) return found.push_back(std::move(finding));
  std::vector<std::string> common = same->common_nodes.value_or(same->culprit.nodes);
  std::erase_if(common, [&](const std::string& node) { return std::ranges::count(finding.culprit.nodes, node) == 0; });
  if (finding.culprit.output_noise_ratio > same->culprit.output_noise_ratio) std::swap(*same, finding);
  same->common_nodes = common;
  std::ranges::move(finding.replacements, std::back_inserter(same->replacements));
  const size_t nodes = same->culprit.nodes.size();
  const auto extend = [](std::vector<std::string>& list, const std::vector<std::string>& more) {
    for (const std::string& each : more) {
      if (std::ranges::count(list, each) == 0) list.push_back(each);
    }
  };
  extend(same->culprit.nodes, finding.culprit.nodes);
  // The turns of a Loop have the same nodes, which need describing only once.
  if (same->culprit.nodes.size() == nodes) return;
  extend(same->culprit.descriptions, finding.culprit.descriptions);
  same->places += finding.places;
}

std::string operators_of(const graph::Model& model, const graph::NodeSet& nodes) {
  std::string text;
  for (const size_t index : nodes) text += model.nodes()[index].op + " ";
  return text;
}

bool is_search_spent(Findings& findings, size_t substitutions) {
  if (findings.found.size() < policy::most_model_differences && substitutions < policy::most_substitutions)
    return false;
  findings.reason = "The rest of the model still differs, so there are more culprits than these.";
  return true;
}

void sort_worst_first(std::vector<Finding>& found) {
  std::ranges::stable_sort(found, std::greater(), [](const Finding& each) { return each.culprit.output_noise_ratio; });
}

Culprit to_result(const Finding& finding) {
  constexpr std::array kinds = {"node", "fused", "group", "drift", "model_difference", "call"};
  constexpr std::array sides = {"", "reference", "test", "neither", "unknown"};
  Culprit culprit = finding.culprit;
  culprit.kind = kinds.at(static_cast<size_t>(finding.kind));
  if (finding.places > 1)
    culprit.detail += fmt::format("\nThis shows alike in {} places. The figures are those of the first that is listed.",
                                  finding.places);
  culprit.right_side = sides.at(static_cast<size_t>(finding.right_side));
  return culprit;
}

Location to_result(const Findings& findings) {
  constexpr std::array answers = {"none", "found", "drift", "inconclusive"};
  return {answers.at(static_cast<size_t>(findings.answer)), findings.reason, findings.probes};
}

}  // namespace twinrun
