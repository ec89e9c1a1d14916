// Times models that write tokens after prompts.
#pragma once

#include "sequence/prompts.h"
#include "timing/loaded_candidates.h"

namespace twinrun {

inline constexpr size_t default_generation_steps = 32;

// Throws if the options have something that does not go with their prompts, or with having none.
void check_generation_options(const BenchOptions& options);

// A GenerationTimer encodes the first prompts once, and has the candidates continue them in turns.
class GenerationTimer {
 public:
  // Describes the prompts in each candidate's entry. The options must outlive it.
  GenerationTimer(std::vector<LoadedCandidate>& candidates, const BenchOptions& options,
                  std::vector<std::string>& notes);

  // Fills in each candidate's measurements, where a run is the mean of the prompts in one round, and its generation.
  void time(std::vector<LoadedCandidate>& candidates, const Progress& progress) const;

 private:
  const BenchOptions& options_;
  size_t steps_;
  std::vector<Prompt> prompts_;
};

}  // namespace twinrun
