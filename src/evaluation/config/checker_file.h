// Reads Accuracy Checker's configurations. docs/datasets.md lists what is supported.
#pragma once

#include "evaluation/config/recipe.h"
#include "formats/yaml.h"

namespace twinrun {

// What Accuracy Checker takes on its command line.
struct CheckerPaths {
  fs::path config;
  // If empty, dataset_definitions.yml is looked for in the configuration's folder and above it.
  fs::path definitions;
  fs::path source;
  fs::path model;  // A file, or a folder to look in.
  std::string entry;
};

bool is_checker_file(const Setting& root);
Recipe read_checker_file(const Setting& root, const CheckerPaths& paths);

// Each of these reads one list from a dataset's section, and throws on a component or an option that is not supported.
void read_checker_preprocessing(Recipe& recipe, const Setting& list);
void read_checker_postprocessing(Recipe& recipe, const Setting& list);
void read_checker_metrics(Recipe& recipe, const Setting& list);

}  // namespace twinrun
