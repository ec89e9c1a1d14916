#include "text/text_pass.h"

#include <algorithm>

#include "core/fail.h"
#include "core/progress.h"
#include "core/text.h"
#include "evaluation/pass.h"

namespace twinrun {
namespace {

class TextPass {
 public:
  TextPass(const TextTask& task, const std::vector<PassedModel>& models, const TextPassOptions& options,
           EvalResult& result)
      : task_(task), models_(models), options_(options), result_(result) {
    while (tallies_.size() < models.size()) tallies_.push_back(task.make_tally(options.max_drop));
  }

  TextScores run() {
    for (size_t done = 0; const size_t index : options_.samples) {
      report_progress(options_.progress, "Scoring", done++, options_.samples.size());
      add_sample(index);
    }
    if (scores_.samples.empty() && !result_.skipped.empty())
      fail_input("no sample could be read. The first: {}", result_.skipped.front().reason);
    if (scores_.samples.empty())
      fail_input("no text of {} has enough tokens to score. Give longer ones", task_.plan().recipe.data.string());
    add_notes();
    finish_tallies();
    return std::move(scores_);
  }

 private:
  void add_sample(size_t index) {
    const std::string& name = task_.plan().dataset.items[index].name;
    const EncodedItem encoded = task_.encode(index);
    if (!encoded.problem.empty()) return result_.skipped.push_back({name, encoded.problem});
    if (encoded.pieces.empty()) return too_short_.push_back(name);
    if (encoded.is_too_long) too_long_.push_back(name);
    for (const Piece& piece : encoded.pieces) add_piece(index, piece);
    scores_.samples.push_back(index);
  }

  void add_piece(size_t index, const Piece& piece) {
    Answer first;
    for (size_t i = 0; i < models_.size(); ++i) {
      if (!tallies_[i]) continue;
      try {
        if (options_.dump != nullptr && scores_.samples.size() < InputDump::most_samples)
          options_.dump->add(i, models_[i].model->feed(piece));
        const Answer own = models_[i].model->answer(piece);
        if (i == 0) first = own;
        tallies_[i]->add(index, i == 0 ? first : own, first);
      } catch (const Error& error) {
        keep_or_throw(error, i, models_[i].report.name, result_.failures);
        tallies_[i].reset();
      }
    }
  }

  void add_notes() {
    if (!too_long_.empty())
      result_.notes.push_back(fmt::format(
          "{} too long for one run: {}. The first is {}.", counted(too_long_.size(), "text"),
          task_.task() == Task::language_model ? fmt::format("read in windows of {} tokens", task_.most_tokens())
                                               : "cut at the end",
          too_long_.front()));
    if (!too_short_.empty())
      result_.notes.push_back(fmt::format("{} with too few tokens to score: left out. The first is {}.",
                                          counted(too_short_.size(), "text"), too_short_.front()));
  }

  void finish_tallies() {
    const Dataset& dataset = task_.plan().dataset;
    const auto is_kept = [](const auto& tally) { return tally != nullptr; };
    const bool is_paired = options_.is_paired || std::ranges::count_if(tallies_, is_kept) > 1;
    for (size_t i = 0; i < models_.size(); ++i) {
      if (!tallies_[i]) continue;
      BackendRun& backend = result_.runs.emplace_back(models_[i].report);
      ScoredSet& set = scores_.sets.emplace_back(tallies_[i]->finish(backend, is_paired, result_.notes));
      std::ranges::stable_sort(backend.flips, {}, &Flip::agreement);
      if (2 * result_.skipped.size() > dataset.items.size())
        set.inconclusive_reasons[""] = "most samples could not be read";
    }
    const std::vector<std::string>& names = scores_.sets.front().scorer.names;
    result_.metric = names.front();
    std::ranges::set_intersection(std::set(names.begin(), names.end()), text_costs,
                                  std::back_inserter(result_.lower_is_better));
    result_.protocol = result_.task = task_names[static_cast<size_t>(dataset.task)];
    result_.has_labels = dataset.has_labels;
    result_.samples = scores_.samples.size();
  }

  const TextTask& task_;
  const std::vector<PassedModel>& models_;
  const TextPassOptions& options_;
  EvalResult& result_;
  std::vector<std::unique_ptr<Tally>> tallies_;  // Null for a model that has failed.
  std::vector<std::string> too_long_;
  std::vector<std::string> too_short_;
  TextScores scores_;
};

}  // namespace

TextScores run_text_pass(const TextTask& task, const std::vector<PassedModel>& models, const TextPassOptions& options,
                         EvalResult& result) {
  return TextPass(task, models, options, result).run();
}

}  // namespace twinrun
