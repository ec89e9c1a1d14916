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
constexpr double longest_silence_s = 600;

struct Answer {
  int status = -1;
  std::string text;
};

Answer ask(const std::vector<std::string>& command) {
  Process process(command);
  const int status = process.wait_for_exit(deadline_in(120)).value_or(-1);
  if (status == 127)
    fail_runtime("{} was not found. --slurm needs Slurm's commands on the PATH; without them, use --shard",
                 command.front());
  return {status, process.log()};
}

void sleep_for(double seconds) { std::this_thread::sleep_for(std::chrono::duration<double>(seconds)); }

class JobArray {
 public:
  JobArray(const SlurmOptions& options, const fs::path& folder) : options_(options), folder_(folder) {}

  fs::path file_of(size_t shard, const char* extension) const {
    return folder_ / fmt::format("shard-{}{}", shard, extension);
  }

  std::vector<size_t> missing() const {
    // Listing the folder makes a network file system look again.
    const std::set<fs::path> present(fs::directory_iterator(folder_), {});
    std::vector<size_t> shards;
    for (size_t shard = 1; shard <= options_.shards; ++shard) {
      if (!present.contains(file_of(shard, ".json"))) shards.push_back(shard);
    }
    return shards;
  }

  void run_missing(bool is_again) const {
    const std::vector<std::string> job = submit(is_again);
    const std::string& id = job.front();
    // The user's own filters for squeue would hide a job that still runs.
    std::vector<std::string> start = {"env",          "-uSQUEUE_STATES", "-uSQUEUE_PARTITION", "-uSQUEUE_ACCOUNT",
                                      "-uSQUEUE_QOS", "-uSQUEUE_NAMES",  "-uSQUEUE_USERS"};
    if (job.size() > 1) start.push_back("SLURM_CLUSTERS=" + job[1]);
    const auto command = [&](std::vector<std::string> words) {
      words.insert(words.begin(), start.begin(), start.end());
      return words;
    };
    const Finally cancel(command({"scancel", "--quiet", id}));
    Deadline patience = deadline_in(longest_silence_s);
    for (double pause_s = 0.25;; pause_s = std::min(pause_s * 1.2, 15.0)) {
      report_progress(options_.progress, fmt::format("Slurm job {}, shards", id), options_.shards - missing().size(),
                      options_.shards);
      sleep_for(pause_s);
      if (missing().empty()) return;
      const Answer queue = ask(command({"squeue", "--noheader", "--all", "--format=task %i", "--jobs=" + id}));
      // Slurm forgets a job some minutes after its end.
      if (queue.status == 0 ? queue.text.find("task ") == std::string::npos
                            : queue.text.find("Invalid job id") != std::string::npos)
        break;
      if (queue.status == 0) patience = deadline_in(longest_silence_s);
      if (std::chrono::steady_clock::now() > patience)
        fail_runtime("Slurm has not answered for {:g} s: {}", longest_silence_s, queue.text);
    }
    for (int second = 0; second < 3 && !missing().empty(); ++second) sleep_for(1);
  }

 private:
  // The job's id, and its cluster if there are several.
  std::vector<std::string> submit(bool is_again) const {
    const std::vector<std::string>& words = options_.command;
    std::vector<std::string> rest(words.begin() + 2, words.end());
    for (const std::string& word : is_again ? options_.on_resubmit : std::vector<std::string>()) {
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
    // The log's path is relative, since a % in the rest of it would be replaced.
    command.insert(command.end(), {"--parsable",
                                   is_again ? fmt::format("--array={}", fmt::join(missing(), ","))
                                            : fmt::format("--array=1-{}", options_.shards),
                                   fmt::format("--output={}/shard-%a.log", folder_.filename().string()), script});
    const Answer answer = ask(command);
    // "ID" or "ID;CLUSTER", among any warnings.
    for (const std::string& line : split(answer.text, "\n")) {
      if (auto job = split(line, ";"); answer.status == 0 && parse_integer(job.front())) return job;
    }
    fail_runtime("Slurm did not take the job: {}", trimmed(answer.text));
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
