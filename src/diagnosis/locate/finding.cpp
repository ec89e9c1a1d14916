#include "diagnosis/locate/finding.h"

#include <algorithm>
#include <array>
#include <functional>

namespace twinrun {

void sort_worst_first(std::vector<Finding>& found) {
  std::ranges::stable_sort(found, std::greater(), [](const Finding& each) { return each.culprit.output_noise_ratio; });
}

Culprit to_result(const Finding& finding) {
  constexpr std::array kinds = {"node", "fused", "group", "drift", "model_difference", "call"};
  constexpr std::array sides = {"", "reference", "test", "neither", "unknown"};
  Culprit culprit = finding.culprit;
  culprit.kind = kinds.at(static_cast<size_t>(finding.kind));
  culprit.right_side = sides.at(static_cast<size_t>(finding.right_side));
  return culprit;
}

Location to_result(const Findings& findings) {
  constexpr std::array answers = {"none", "found", "drift", "inconclusive"};
  return {answers.at(static_cast<size_t>(findings.answer)), findings.reason, findings.probes};
}

}  // namespace twinrun
