// The results of two programs, and the stage after the network: whether they make the same of the same outputs.
#pragma once

#include "apps/box_results.h"
#include "apps/exchange.h"
#include "twinrun/apps.h"

namespace twinrun {

// One side's run. With `is_refitted`, the program has decoded the outputs for the other's framing of the picture.
struct ResultSource {
  const Watched* watched = nullptr;
  size_t side = 0;
  bool is_refitted = false;
};

// Compares results as boxes if the options give their format, and otherwise as numbers and words.
class ResultJudge {
 public:
  ResultJudge(const ProgramInputs& inputs, const AppsOptions& options, fs::path scratch)
      : inputs_(inputs), options_(options), scratch_(std::move(scratch)) {}

  bool takes_boxes() const;
  // Where the programs frame the picture otherwise, this must be set before refitted results are compared.
  void set_recipes(const std::map<std::string, RecipePair>& recipes) { recipes_ = &recipes; }

  ResultDifference compare(const std::array<ResultSource, 2>& sources, Precision precision, bool draws = false) const;

  // For two runs that went on with the same outputs: those that the side `source` has recorded in `paired`.
  StageReport judge_decoding(const std::array<ResultSource, 2>& sources, const PairedCalls& paired, size_t source,
                             std::string& cost) const;

 private:
  std::array<ProgramResults, 2> read(const std::array<ResultSource, 2>& sources) const;

  const ProgramInputs& inputs_;
  const AppsOptions& options_;
  fs::path scratch_;
  const std::map<std::string, RecipePair>* recipes_ = nullptr;
};

}  // namespace twinrun
