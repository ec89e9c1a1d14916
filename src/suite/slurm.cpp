#include "suite/slurm.h"

#include <algorithm>
#include <set>
#include <thread>

#include <fmt/ranges.h>

#include "core/fail.h"
#include "core/progress.h"
#include "core/text.h"
#include "core/text_file.h"
#include "runtime/process.h"

namespace twinrun {
namespace {

constexpr int most_submissions = 3;
constexpr double longest_silence_s = 600;  // How long squeue may keep failing before twinrun gives up.
constexpr double command_timeout_s = 120;
constexpr int command_not_found = 127;
// The pause between two calls of squeue grows, so that a long job does not load Slurm's controller.
constexpr double first_pause_s = 0.25;
constexpr double pause_growth = 1.2;
constexpr double longest_pause_s = 15;
// On a network file system, a result may appear a little after its job has ended.
constexpr int late_file_wait_s = 3;

struct CommandResult {
  int status = -1;
  std::string text;
};

CommandResult run_slurm_command(const std::vector<std::string>& command) {
  Process process(command);
  const int status = process.wait_for_exit(deadline_in(command_timeout_s)).value_or(-1);
  if (status == command_not_found)
    fail_runtime("{} was not found. --slurm needs Slurm's commands on the PATH; without them, use --shard",
                 command.front());
  return {status, process.log()};
}

void sleep_for(double seconds) { std::this_thread::sleep_for(std::chrono::duration<double>(seconds)); }

// Submits the shards that have no result yet, and waits for them.
class JobArray {
 public:
  JobArray(const SlurmOptions& options, const fs::path& folder) : options_(options), folder_(folder) {}

  fs::path file_of(size_t shard, const char* extension) const {
    return folder_ / fmt::format("shard-{}{}", shard, extension);
  }

  std::vector<size_t> missing() const {
    // A network file system may have cached that a file is absent. Listing the folder refreshes that cache.
    const std::set<fs::path> present(fs::directory_iterator(folder_), {});
    std::vector<size_t> shards;
    for (size_t shard = 1; shard <= options_.shards; ++shard) {
      if (!present.contains(file_of(shard, ".json"))) shards.push_back(shard);
    }
    return shards;
  }

  void run_missing(bool is_resubmission) const {
    const std::vector<std::string> job = submit(is_resubmission);
    const std::string& id = job.front();
    // The user's own filters for squeue would hide a job that still runs.
    std::vector<std::string> start = {"env",          "-uSQUEUE_STATES", "-uSQUEUE_PARTITION", "-uSQUEUE_ACCOUNT",
                                      "-uSQUEUE_QOS", "-uSQUEUE_NAMES",  "-uSQUEUE_USERS"};
    if (job.size() > 1) start.push_back("SLURM_CLUSTERS=" + job[1]);
    const auto command = [&](std::vector<std::string> words) {
      words.insert(words.begin(), start.begin(), start.end());
      return words;
    };
    const CleanupCommand cancel(command({"scancel", "--quiet", id}));
    Deadline give_up_at = deadline_in(longest_silence_s);
    for (double pause_s = first_pause_s;; pause_s = std::min(pause_s * pause_growth, longest_pause_s)) {
      report_progress(options_.progress, fmt::format("Slurm job {}, shards", id), options_.shards - missing().size(),
                      options_.shards);
      sleep_for(pause_s);
      if (missing().empty()) return;
      const CommandResult queue =
          run_slurm_command(command({"squeue", "--noheader", "--all", "--format=task %i", "--jobs=" + id}));
      // Slurm forgets a job some minutes after its end.
      if (queue.status == 0 ? queue.text.find("task ") == std::string::npos
                            : queue.text.find("Invalid job id") != std::string::npos)
        break;
      if (queue.status == 0) give_up_at = deadline_in(longest_silence_s);
      if (std::chrono::steady_clock::now() > give_up_at)
        fail_runtime("Slurm has not answered for {:g} s: {}", longest_silence_s, queue.text);
    }
    for (int second = 0; second < late_file_wait_s && !missing().empty(); ++second) sleep_for(1);
  }

 private:
  // Returns the job's id, followed by its cluster's name on a site with several clusters.
  std::vector<std::string> submit(bool is_resubmission) const {
    const std::vector<std::string>& words = options_.command;
    std::vector<std::string> rest(words.begin() + 2, words.end());
    for (const std::string& word : is_resubmission ? options_.on_resubmit : std::vector<std::string>()) {
      if (std::ranges::count(rest, word) == 0) rest.insert(rest.begin(), word);
    }
    const fs::path script = folder_ / "shard.sh";
    write_file(
        script,
        fmt::format(
            "#!/bin/sh\nexec {} --shard \"$SLURM_ARRAY_TASK_ID/{}\" --json {}/shard-\"$SLURM_ARRAY_TASK_ID\".json {}\n",
            shell_command({words[0], words[1]}), options_.shards, shell_quoted(folder_), shell_command(rest)));
    std::vector<std::string> command = {"sbatch", "--job-name=twinrun"};
    command.insert(command.end(), options_.sbatch.begin(), options_.sbatch.end());
    // The log's path is relative, because sbatch would expand any % in the names of the parent folders.
    command.insert(command.end(), {"--parsable",
                                   is_resubmission ? fmt::format("--array={}", fmt::join(missing(), ","))
                                                   : fmt::format("--array=1-{}", options_.shards),
                                   fmt::format("--output={}/shard-%a.log", folder_.filename().string()), script});
    const CommandResult reply = run_slurm_command(command);
    // sbatch prints "ID" or "ID;CLUSTER" on a line of its own, perhaps among warnings.
    for (const std::string& line : split(reply.text, "\n")) {
      if (auto job = split(line, ";"); reply.status == 0 && parse_integer(job.front())) return job;
    }
    fail_runtime("Slurm did not take the job: {}", trimmed(reply.text));
  }

  const SlurmOptions& options_;
  const fs::path& folder_;
};

}  // namespace

std::vector<fs::path> run_on_slurm(const SlurmOptions& options, const fs::path& folder) {
  const JobArray array(options, folder);
  for (int round = 0; round < most_submissions && !array.missing().empty(); ++round) array.run_missing(round > 0);
  if (const std::vector<size_t> lost = array.missing(); !lost.empty()) {
    const fs::path log = array.file_of(lost.front(), ".log");
    throw Error(
        {.kind = ErrorKind::runtime,
         .message = fmt::format(
             "shard {} left no result in {} submissions. The nodes must see twinrun and the working folder, and have "
             "enough time and memory: see --sbatch",
             fmt::join(lost, ", "), most_submissions),
         .log = fs::exists(log) ? read_file(log) : ""});
  }
  std::vector<fs::path> files;
  for (size_t shard = 1; shard <= options.shards; ++shard) files.push_back(array.file_of(shard, ".json"));
  return files;
}

}  // namespace twinrun
