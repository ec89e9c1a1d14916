// The cosine between two back ends' embeddings of a text, and whether the text keeps its nearest neighbours.
#include <algorithm>
#include <cmath>
#include <numeric>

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

// A back end whose cosine drops by less than this share of that of one vector for all texts has shown that it follows
// the texts, however loose the gate is. Its error is then a tenth of their spread.
constexpr double telling_share = 0.01;
// A smaller drop is the rounding of fp32.
constexpr double rounding_drop = 1e-11;

// 1 - cosine, from the distance of two unit vectors. The product itself would lose a small drop to rounding.
double cosine_drop(const Embedding& a, const Embedding& b) {
  const auto squared_gap = [](double x, double y) { return (x - y) * (x - y); };
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0, std::plus(), squared_gap) / 2;
}

// The mean drop that one vector has for all texts, if it is their centre.
double drop_of_centre(const std::vector<Embedding>& vectors) {
  std::vector<double> sums(vectors.front().size());
  for (const Embedding& vector : vectors) std::ranges::transform(sums, vector, sums.begin(), std::plus());
  const Embedding centre = unit_vector(std::vector<float>(sums.begin(), sums.end()));
  double drop = 0;
  for (const Embedding& vector : vectors) drop += cosine_drop(vector, centre);
  return drop / static_cast<double>(vectors.size());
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
    const double trivial_drop = drop_of_centre(first_);
    if (trivial_drop <= max_drop_ + float_slack)
      set.inconclusive_reasons["cosine"] = fmt::format(
          "the embeddings are so alike that one vector for all texts would reach a cosine of {:.4f}", 1 - trivial_drop);
    if (trivial_drop <= rounding_drop) set.inconclusive_reasons.try_emplace("", "all texts have the same embedding");
    const double drops = std::transform_reduce(own_.begin(), own_.end(), first_.begin(), 0.0, std::plus(), cosine_drop);
    if (drops / static_cast<double>(own_.size()) < telling_share * trivial_drop) set.telling_metrics.insert("cosine");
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
