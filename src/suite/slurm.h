// Runs the shards of a command as a Slurm job array.
#pragma once

#include "core/file.h"
#include "twinrun/jobs.h"

namespace twinrun {

struct SlurmOptions {
  std::vector<std::string> command;  // The program, its job and the arguments, without --shard and --json.
  size_t shards = 4;
  std::vector<std::string> sbatch;       // More arguments for sbatch.
  std::vector<std::string> on_resubmit;  // More arguments for twinrun when a shard is submitted again.
  Progress progress;
};

// Submits the shards, waits for them, and returns their result files. A shard that leaves no result is submitted again.
// `folder` must be directly inside the working folder, which the nodes must see too. The array is cancelled if twinrun
// ends first.
std::vector<fs::path> run_on_slurm(const SlurmOptions& options, const fs::path& folder);

}  // namespace twinrun
