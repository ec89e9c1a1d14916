#include "suite/journal.h"

#include <fmt/ranges.h>
#include <fmt/std.h>
#include <nlohmann/json.hpp>
#include <unistd.h>

#include "core/fail.h"
#include "core/text.h"
#include "data/shard.h"
#include "describe/suite_json.h"
#include "evaluation/dataset/plan.h"
#include "formats/digest.h"
#include "model/format.h"
#include "runtime/registry.h"
#include "runtime/spec.h"
#include "store/upkeep.h"
#include "suite/expectations.h"

namespace twinrun {
namespace {

constexpr int journal_format_version = 1;

void add_stamps(const fs::path& path, std::string& text) {
  if (!fs::is_directory(path)) {
    text += fmt::format("{} {}\n", path.string(), stamp_of(path));
    return;
  }
  for (const auto& entry : fs::directory_iterator(path)) add_stamps(entry.path(), text);
}

void add_model_stamps(const fs::path& model, std::string& text) {
  for (const fs::path& file : model_files(model)) add_stamps(file, text);
}

}  // namespace

Journal::Journal(const SuiteOptions& options, const std::string& identity) {
  const bool is_asked_for = !options.out.empty() || options.resume || options.locate;
  try {
    const fs::path folder = options.out.empty() ? store::runs_folder(store::cache_root(options.settings.cache_folder)) /
                                                      sha256_of_text(identity)
                                                : folder_of(options.shard, options.out);
    if (!open(folder))
      fail_input("another twinrun is writing to {}. Wait for it, or name another folder with --out", folder.string());
  } catch (const std::runtime_error&) {
    if (is_asked_for) throw;
    open(scratch_.emplace().path());
  }
  const fs::path path = folder_ / store::journal_name;
  if (const std::string text = first_line(read_file(path), 100); !text.empty() && !text.starts_with(R"({"version":)"))
    fail_input("{} is no journal of twinrun's, and would be written over. Name another folder with --out",
               path.string());
  if (options.resume) read();
  if (!earlier_.empty()) return;
  if (ftruncate(file_.get(), 0) != 0) fail_input("cannot write {}: {}", path.string(), system_reason());
  OutputFile(file_.get(), path).write(dump_json({{"version", journal_format_version}}));
}

bool Journal::open(const fs::path& folder) {
  fs::create_directories(folder_ = folder);
  auto file = try_lock(folder / store::journal_name);
  if (file) file_ = std::move(*file);
  return file.has_value();
}

void Journal::read() {
  for (const std::string& line : split(read_file(folder_ / store::journal_name), "\n")) {
    // A line that was cut short is a case that runs again.
    const Json entry = Json::parse(line, nullptr, false);
    if (entry.contains("version") && entry["version"] != journal_format_version)
      fail_input("{} is from a later twinrun. Leave out --resume", (folder_ / store::journal_name).string());
    if (entry.contains("stamp")) earlier_[entry["stamp"]] = case_from_json(entry.at("case"));
  }
}

std::optional<SuiteCase> Journal::recall(const std::string& stamp) const {
  const auto found = earlier_.find(stamp);
  // Whatever killed the run may have killed a worker first.
  if (stamp.empty() || found == earlier_.end() || is_mishap(found->second.ending) ||
      found->second.message.find("was killed") != std::string::npos ||
      found->second.message.find("(Terminated)") != std::string::npos)
    return std::nullopt;
  return found->second;
}

void Journal::add(const std::string& stamp, const SuiteCase& tested) {
  const std::string line = "\n" + dump_json({{"stamp", stamp}, {"case", json_of(tested)}});
  const std::scoped_lock lock(mutex_);
  OutputFile(file_.get(), folder_ / store::journal_name).write(line);
}

std::string runtime_stamp(const std::string& spec) {
  std::string text = spec;
  for (const fs::path& file : runtime_files(parse_backend(spec))) add_stamps(file, text);
  return text;
}

std::string stamp_of(const Attempt& attempt, const std::string& runtimes) {
  const SuiteModel& model = attempt.model;
  const Criteria& criteria = model.criteria;
  const Settings& settings = attempt.settings;
  std::string text = fmt::format(
      "{}\n", std::tuple(model.name, runtimes, attempt.repro.string(), settings.seed, settings.timeout_s,
                         settings.memory_bytes, model.inputs.shapes, model.inputs.fills, model.inputs.seeded_samples,
                         criteria.ignored_outputs, to_string(criteria.precision.value_or(Precision::fp64)),
                         criteria.tolerance.atol, criteria.tolerance.rtol));
  try {
    // What is in the cache has its hash in its path.
    for (const store::Stored* file : {&attempt.local.model, &attempt.local.original}) {
      text += file->path;
      if (!file->lease) add_model_stamps(file->path, text);
    }
    for (const InputPath& input : model.inputs.paths) add_stamps(input.path, text);
    for (const fs::path& folder : attempt.local.data_sets)
      add_stamps(folder, text), add_stamps(folder.parent_path() / "data.json", text);
    if (const auto& gate = model.bench) {
      text += fmt::format("{}", std::tuple(gate->max_ms, gate->min_speedup, gate->options.max_slowdown,
                                           gate->options.iterations, gate->options.time_limit_s));
      add_stamps(gate->options.baseline, text);
    }
    if (const auto& gate = model.eval) {
      const Plan plan = make_plan(gate->dataset);
      text += fmt::format(
          "{}", std::tuple(gate->contrast.metric, gate->contrast.max_drop, gate->reference, samples_stamp(plan)));
      for (const fs::path& file : plan.files) add_stamps(file, text);
    }
  } catch (const std::exception&) {
    return "";  // The attempt says what is wrong.
  }
  return sha256_of_text(text);
}

}  // namespace twinrun
