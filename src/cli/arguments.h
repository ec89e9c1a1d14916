// The types with which commands describe their arguments. They keep CLI11, which is slow to compile, inside main.cpp.
#pragma once

#include <functional>
#include <memory>

#include "cli/values.h"
#include "twinrun/boxes.h"
#include "twinrun/eval.h"
#include "twinrun/suite.h"

namespace twinrun::cli {

enum class Count { flag, optional, required, repeated };

struct Argument {
  std::string name;   // "--name", or "NAME" for a positional one.
  std::string value;  // What the help calls its value.
  std::string help;
  std::function<void(const std::string&)> take;
  Count count = Count::optional;
};

using Arguments = std::vector<Argument>;

// The Slurm options of a command that can run in shards, and how its shards are checked and merged.
struct Cluster {
  bool on_slurm = false;
  std::optional<size_t> shards;
  std::vector<std::string> sbatch;
  std::vector<std::string> on_resubmit;
  std::function<void()> check;  // Runs before submitting, and throws on a mistake that would fail every shard.
  std::function<Document(const std::vector<std::filesystem::path>&)> merge = report;

  bool is_asked_for() const { return on_slurm || shards || !sbatch.empty(); }
};

Document run_on_cluster(const Cluster& cluster, const std::vector<std::string>& words, const Progress& progress);

struct Command {
  std::string name;
  std::string summary;
  std::string examples;
  Arguments arguments;
  std::function<Document(const Progress&)> run;
  std::shared_ptr<Cluster> cluster;
};

Command compare_command();
Command locate_command();
Command fix_command();
Command bisect_command();
Command run_command();
Command diff_command();
Command apps_command();
Command watch_command();
Command boxes_command();
Command score_command();
Command eval_command();
Command bench_command();
Command quantize_command();
Command suite_command();
Command report_command();
Command cache_command();
Command inspect_command();
Command backends_command();
Command selftest_command();

// Each of these adds arguments that write to the given options, which must outlive the arguments.
void add_compare_arguments(Arguments& arguments, CompareOptions& options);
void add_locate_arguments(Arguments& arguments, LocateOptions& options);
void add_input_arguments(Arguments& arguments, InputOptions& options);
void add_criteria_arguments(Arguments& arguments, Criteria& options);
void add_settings_arguments(Arguments& arguments, Settings& options);
void add_timeout_argument(Arguments& arguments, Settings& options);
Argument allow_code_argument(Settings& options);
void add_text_model_arguments(Arguments& arguments, Settings& options);
void add_cache_arguments(Arguments& arguments, Settings& options);
void add_selection_arguments(Arguments& arguments, Selection& selection);
void add_shard_arguments(Command& command, std::optional<Shard>& shard);
void add_box_rule_arguments(Arguments& arguments, BoxRules& rules);
// The formats of both sides, the precision and the rules.
void add_box_reading_arguments(Arguments& arguments, BoxesOptions& options);
void add_box_output_arguments(Arguments& arguments, BoxOutputs& outputs);
void add_dataset_arguments(Arguments& arguments, DatasetOptions& options);
void add_level_arguments(Arguments& arguments, LevelFiles& files);
void add_contrast_arguments(Arguments& arguments, Contrast& contrast);

bool is_configuration(const std::string& path);
std::vector<std::string> columns_from(const std::string& text);

}  // namespace twinrun::cli
