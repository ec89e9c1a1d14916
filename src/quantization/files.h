// Reads and writes the statistics and levels files. docs/quantize.md has their formats.
#pragma once

#include "graph/precision_plan.h"

namespace twinrun {

// The contents of a statistics file: the calibrated ranges, and how they were obtained.
struct Calibration {
  std::string method;
  int weight_bits = 8;
  size_t samples = 0;
  std::string model_sha256;
  graph::Ranges ranges;
};

Calibration read_statistics(const fs::path& path, const graph::Model& model);
void write_statistics(const fs::path& path, const Calibration& calibration, const graph::Model& model);

// The contents of a levels file: a default precision, and the nodes that the file names.
struct LevelChoices {
  std::optional<Precision> default_level;
  std::map<size_t, Precision> by_node;
};

LevelChoices read_levels(const fs::path& path, const graph::Model& model);
void write_levels(const fs::path& path, const LevelChoices& choices, const graph::Model& model);

}  // namespace twinrun
