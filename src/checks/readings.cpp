#include "checks/readings.h"

#include <algorithm>

#include "verdict/policy.h"

namespace twinrun {

void add_readings(Check& check, const LayerReport& report) {
  // A layer may be judged twice: in the file against the reference, and in the runtime against the file.
  const bool has_conversion = std::ranges::any_of(report.layers, &JudgedLayer::is_conversion);
  const auto name_of = [&](const JudgedLayer& layer, const std::string& node) {
    return has_conversion && !layer.is_conversion && layer.limit > 0 ? node + " (kernel)" : node;
  };
  for (const LayerFault& fault : report.faults) {
    check.readings.push_back(
        {name_of(fault.layer, fault.culprit.nodes.back()), fault.layer.ratio, fault.layer.limit, fault.summary});
  }
  for (const JudgedLayer& layer : report.layers) {
    const auto is_here = [&](const LayerFault& fault) {
      return fault.layer.tensor == layer.tensor && fault.layer.is_conversion == layer.is_conversion;
    };
    if (std::ranges::none_of(report.faults, is_here))
      check.readings.push_back({name_of(layer, layer.node), layer.ratio, layer.limit});
  }
}

void add_readings(Check& check, const WeightReport& report) {
  std::map<std::string, double> others = report.ratios;
  for (const LayerFault& fault : report.faults) {
    check.readings.push_back(
        {fault.culprit.nodes.back(), fault.culprit.noise_ratio, policy::weight_limit, fault.summary});
    for (const std::string& node : std::span(fault.culprit.nodes).first(fault.culprit.nodes.size() - 1)) {
      if (others.contains(node))
        check.readings.push_back(
            {node, others.at(node), policy::weight_limit, "it is part of the fault at " + fault.culprit.nodes.back()});
    }
    for (const std::string& node : fault.culprit.nodes) others.erase(node);
  }
  for (const auto& [node, ratio] : others) check.readings.push_back({node, ratio, policy::weight_limit});
}

}  // namespace twinrun
