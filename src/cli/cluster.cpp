// The flags --shard and --slurm, which split a command into shards.
#include <algorithm>

#include "cli/arguments.h"
#include "core/fail.h"
#include "core/text.h"
#include "describe/shards.h"
#include "runtime/process.h"
#include "suite/slurm.h"

namespace twinrun::cli {

void add_shard_arguments(Command& command, std::optional<Shard>& shard) {
  const auto cluster = command.cluster = std::make_shared<Cluster>();
  const auto take_shard = [&shard](const std::string& text) {
    const std::vector<std::string> parts = split(text, "/");
    if (parts.size() != 2) fail_input("--shard is '{}'; it takes I/N, as in 1/4", text);
    shard = {count_from(parts[0], "--shard", 1), count_from(parts[1], "--shard", 1)};
  };
  command.arguments.insert(
      command.arguments.end(),
      {{"--shard", "I/N", "Only part I of N, from 1; twinrun report merges their JSON", take_shard},
       {"--slurm", "", "Run the shards as a Slurm job array, wait, and merge them",
        [cluster](const auto&) { cluster->on_slurm = true; }, Count::flag},
       {"--shards", "N", "Slurm: how many (default: 4)",
        [cluster](const auto& text) { cluster->shards = integer_from(text, "--shards", 1, 1000); }},
       {"--sbatch", "ARGUMENT", "Slurm: for sbatch, as in --sbatch=--partition=gpu",
        [cluster](const auto& text) { cluster->sbatch.push_back(text); }, Count::repeated}});
}

Document run_on_cluster(const Cluster& cluster, const std::vector<std::string>& words, const Progress& progress) {
  if (!cluster.on_slurm) fail_input("--shards and --sbatch are for --slurm. One shard by hand is --shard I/N");
  if (without_flags(words, {"--shard", "--list"}).size() != words.size())
    fail_input("--slurm runs all shards, so it does not go with --shard or --list");
  cluster.check();
  SlurmOptions options{without_flags(words, {"--json", "--junit", "--html", "--markdown", "--shards", "--sbatch"}),
                       cluster.shards.value_or(4), cluster.sbatch, cluster.on_resubmit, progress};
  std::erase_if(options.command,
                [](const std::string& word) { return word == "--slurm" || word == "--update-expectations"; });
  options.command.front() = fs::read_symlink("/proc/self/exe");
  const Scratch folder(fs::current_path());
  Document document = cluster.merge(run_on_slurm(options, folder.path()));
  document.provenance.command = words;
  return document;
}

}  // namespace twinrun::cli
