// The cosine between two back ends' embeddings of a text, and whether the text keeps its nearest neighbours.
#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "core/text.h"
#include "evaluation/scoring/tally.h"
#include "metrics/classes.h"
#include "metrics/neighbours.h"

namespace twinrun {
namespace {

constexpr size_t most_neighbours = 10;
// With more neighbours than one in this many texts, many would agree by chance.
constexpr size_t texts_for_each_neighbour = 5;
// The search takes the square of the number of texts, so neighbours come from this many first ones.
constexpr size_t neighbour_pool = 2000;

// The mean cosine that one vector reaches for all texts, if it is their centre.
double cosine_of_centre(const std::vector<Embedding>& vectors) {
  Embedding centre(vectors.front().size());
  for (const Embedding& vector : vectors) std::ranges::transform(centre, vector, centre.begin(), std::plus());
  return std::sqrt(unit_cosine(centre, centre)) / static_cast<double>(vectors.size());
}

class EmbeddingTally : public Tally {
 public:
  EmbeddingTally(const Plan& plan, double max_drop) : plan_(plan), max_drop_(max_drop) {}

  void add(size_t index, const Prediction& prediction, const Tensor* first) override {
    is_first_ = first == nullptr;
    const Tensor& own = prediction.tensor;
    const Tensor& theirs = is_first_ ? own : *first;
    const size_t size = first_.empty() ? theirs.size() : first_.front().size();
    if (own.size() != size)
      fail_input(
          "there are embeddings of {} and of {} numbers, which cannot be compared. Name the output with --set "
          "'decode: {{output: NAME}}'",
          size, own.size());
    indices_.push_back(index);
    own_.push_back(unit_vector(own.values<float>()));
    first_.push_back(unit_vector(theirs.values<float>()));
  }

  std::string usual_metric() const override { return "cosine"; }

  ScoredSet finish(BackendRun& run, bool /*is_paired*/, std::vector<std::string>& notes) override {
    const size_t count = std::clamp<size_t>(own_.size() / texts_for_each_neighbour, 1, most_neighbours);
    using Neighbours = std::vector<std::vector<size_t>>;
    const Neighbours ours = is_first_ ? Neighbours() : nearest_neighbours(own_, count, neighbour_pool);
    const Neighbours theirs = is_first_ ? Neighbours() : nearest_neighbours(first_, count, neighbour_pool);
    std::vector<std::array<double, 2>> cosines;
    std::vector<std::array<double, 2>> kept;
    for (size_t i = 0; i < own_.size(); ++i) {
      const double cosine = unit_cosine(own_[i], first_[i]);
      cosines.push_back({std::isnan(cosine) ? cosine : own_[i] == first_[i] ? 1 : std::min(cosine, 1.0), 1});
      std::vector<size_t> common;
      if (!is_first_) std::ranges::set_intersection(ours[i], theirs[i], std::back_inserter(common));
      const double share = is_first_ ? 1 : static_cast<double>(common.size()) / static_cast<double>(count);
      kept.push_back({own_.size() > 1 ? share : NAN, 1});
      const Item& item = plan_.dataset.items[indices_[i]];
      if (kept.back()[0] < 1)
        run.flips.push_back({.sample = item.name, .agreement = share, .text = excerpt_of(item.texts.front())});
    }
    ScoredSet set{{.name = run.backend.name}};
    add_metric(set, "cosine", own_.size(), [cosines](Weights weights) { return weighted_share(cosines, weights); });
    add_metric(set, "neighbour_agreement", own_.size(),
               [kept](Weights weights) { return weighted_share(kept, weights); });
    if (std::isnan(set.scores.metrics.at("cosine"))) {
      set.inconclusive_reasons[""] = run.backend.name + " gives embeddings that are zero or not finite";
      notes.push_back(set.inconclusive_reasons[""] + ".");
    }
    if (const double centre = cosine_of_centre(first_); centre >= 1 - max_drop_ - float_slack) {
      set.inconclusive_reasons["cosine"] = fmt::format(
          "the embeddings are so alike that one vector for all texts would reach a cosine of {:.4f}", centre);
      if (centre >= 1 - float_slack) set.inconclusive_reasons.try_emplace("", "all texts have the same embedding");
    }
    if (own_.size() < texts_for_each_neighbour)
      set.inconclusive_reasons["neighbour_agreement"] =
          fmt::format("neighbours say little among {}", counted(own_.size(), "text"));
    return set;
  }

 private:
  static constexpr double float_slack = 1e-6;

  const Plan& plan_;
  double max_drop_;
  bool is_first_ = true;
  std::vector<size_t> indices_;
  std::vector<Embedding> own_;
  std::vector<Embedding> first_;
};

}  // namespace

std::unique_ptr<Tally> tally_embeddings(const Plan& plan, double max_drop) {
  return std::make_unique<EmbeddingTally>(plan, max_drop);
}

}  // namespace twinrun
