// Scores a text classifier as any other classifier.
#include <algorithm>
#include <map>
#include <utility>

#include "evaluation/scoring/accumulators.h"
#include "evaluation/scoring/tally.h"

namespace twinrun {
namespace {

class ClassTally : public Tally {
 public:
  explicit ClassTally(Plan plan) : plan_(std::move(plan)), accumulator_(plan_) {}

  void add(size_t index, const Prediction& prediction, const Tensor* first) override {
    // Most text classifiers have so few classes that top-5 would take in all of them.
    std::erase_if(plan_.recipe.top_k,
                  [&](int64_t k) { return k > 1 && std::cmp_greater_equal(k, prediction.tensor.size()); });
    accumulator_.add(index, {prediction.tensor}, first);
  }

  std::string usual_metric() const override { return accumulator_.usual_metric(); }

  ScoredSet finish(BackendRun& run, bool is_paired, std::vector<std::string>& notes) override {
    ScoredSet set = accumulator_.finish(run, is_paired, notes);
    std::map<std::string_view, const Item*> items;
    for (const Item& item : plan_.dataset.items) items[item.name] = &item;
    for (Flip& flip : run.flips) flip.text = excerpt_of(items.at(flip.sample)->texts.front());
    return set;
  }

 private:
  Plan plan_;
  ScoreAccumulator accumulator_;
};

}  // namespace

std::unique_ptr<Tally> tally_classes(const Plan& plan) {
  Plan of_classes = plan;
  of_classes.dataset.task = Task::classification;
  return std::make_unique<ClassTally>(std::move(of_classes));
}

}  // namespace twinrun
