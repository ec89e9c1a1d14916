#include "diagnosis/locate/replay.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"
#include "diagnosis/causes/patterns.h"
#include "graph/facts.h"

namespace twinrun {

double Replay::ratio_of(const Tensors& base, const Tensors& other) const {
  Noise stored(rule.precision, noise);
  return worst_ratio(base, other, stored, rule);
}

std::vector<std::string> Replay::symptoms() const {
  std::vector<std::string> found;
  Noise stored(rule.precision, noise);
  for (const NamedTensor& output : expected) {
    const Tensor& test = at(got, output.name);
    const Judgement judgement = judge(output, test, stored, rule);
    if (judgement.passed) continue;
    found.push_back(judgement.problem);
    std::ranges::copy(describe_patterns({output.tensor, test, stored.of(output.name, output.tensor)}, rule,
                                        graph::is_feature_map(model, output.name)),
                      std::back_inserter(found));
    break;
  }
  return found;
}

}  // namespace twinrun
