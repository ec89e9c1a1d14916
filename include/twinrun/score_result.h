// Metrics of one or several sets of predictions. Each field has the same name in the JSON; see docs/results.md.
#pragma once

#include "twinrun/document.h"

namespace twinrun {

using Metrics = std::map<std::string, double>;

struct ClassScores {
  std::string id;
  std::string name;
  size_t labels = 0;
  Metrics metrics;
};

// A set's metric minus the first set's, with its 95% interval.
struct Difference {
  std::string metric;
  double value = 0;
  double low = 0;
  double high = 0;
  bool significant = false;  // The interval excludes zero; for top-1, McNemar's test agrees.
};

struct Scores {
  std::string name;
  Metrics metrics;
  std::vector<ClassScores> classes;
  std::vector<Difference> differences;
  // Precision-recall curves for the HTML report, each under the name of the metric that is its area. A curve holds the
  // precision at even steps of recall from 0 to 1.
  std::map<std::string, std::vector<double>> curves;
  // For the HTML report too: the change of the result's metric that a gate allows, and whether the set has more.
  std::optional<double> allowed_change;
  bool misses_gate = false;
};

// A condition that the user set, such as a largest drop, and whether it is met.
struct Gate {
  std::string text;
  bool holds = true;
};

struct ScoreResult {
  std::string protocol;            // "coco" or "kitti".
  std::optional<Verdict> verdict;  // Absent without a gate.
  size_t samples = 0;
  std::vector<std::string> metric_names;  // In the order that they are shown.
  std::string metric;                     // The one that the summary and the gate are about.
  std::vector<Scores> results;
  std::vector<Gate> gates;
  std::vector<std::string> notes;
  Provenance provenance;
  std::vector<std::string> lower_is_better;  // The metrics for which a rise is a loss, such as perplexity.
};

Document describe(const ScoreResult& result);

}  // namespace twinrun
