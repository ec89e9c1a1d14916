// Holds all weights of a test side to the reference's. docs/locate.md gives the method.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "execution/weight_reader.h"
#include "layers/report.h"
#include "layers/stages.h"
#include "layers/weights/difference.h"

namespace twinrun {

struct WeightTask {
  Runner& reference;
  Runner& test;
  std::vector<Tensors> samples;
  WeightRounding rounding;
  bool reads_only_tables = false;
  const Settings& settings;
};

struct WeightReport {
  size_t layers = 0;     // Of the test side, that have weights.
  size_t paired = 0;     // Those that were held to the reference's.
  size_t differing = 0;  // Those of them that are off by more than their rounding, whether that is a fault or not.
  std::set<std::string> formats;
  std::map<std::string, double> ratios;  // For the nodes that differ, the error as a multiple of their rounding.
  // The reference's products that nothing stands for, although all of the test side's were paired.
  std::vector<std::string> missing;
  std::vector<LayerFault> faults;  // Those that cost the outputs most come first.
  // The relative error that is left in the outputs when the reference has those faults too. No other fault costs more.
  double error_left = INFINITY;
};

// The runners must stay open as long as it is used.
class WeightInspection {
 public:
  // Reads both sides' weights, and finds those that differ.
  explicit WeightInspection(WeightTask task);

  const Anchors& anchors() const { return anchors_; }
  bool has_differences() const { return !differences_.empty(); }

  // Runs the reference on the weights that differ, to see which are at fault. Symptoms after `last_tried` are left be,
  // unless they are never meant.
  WeightReport report(const std::vector<Pair>& outputs, WeightSymptom last_tried);

 private:
  bool is_wanted(const WeightedLayer& layer) const {
    return !task_.reads_only_tables || layer.role == WeightRole::table;
  }
  bool takes_turns() const;
  void find_differences();
  bool agree_in_pieces(const WeightPair& pair);
  // `ours` has all rows of the test layer, and may lack the later columns.
  void add(const LayerWeights& ours, const std::vector<WeightPair>& pairs);
  bool add_as_stored(size_t layer, const Shape& shape, const LayerWeights& ours, WeightIndex& index);
  void suspect_swap(const WeightPair& pair, const Shape& shape);

  WeightTask task_;
  std::optional<WeightReader> reference_;
  std::optional<WeightReader> test_;
  std::vector<WeightDifference> differences_;
  std::optional<std::pair<WeightPair, Shape>> last_pair_;
  Anchors anchors_;
  WeightReport counts_;
};

}  // namespace twinrun
