// The collectors for classification, multi-label classification and segmentation.
#include <algorithm>
#include <cmath>
#include <utility>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/text.h"
#include "evaluation/preprocess/transforms.h"
#include "evaluation/scoring/collector.h"
#include "formats/npy.h"
#include "metrics/classes.h"

namespace twinrun {
namespace {

void check_label(const Item& item, int64_t label, size_t classes) {
  if (label < 0 || label >= static_cast<int64_t>(classes))
    fail_input(
        "sample {} has the label {}, and the model's classes are 0 to {}. If the labels count from another number, set "
        "`label_offset`",
        item.name, label, classes - 1);
}

ClassScores class_entry(const Dataset& dataset, size_t id, double labels, Metrics metrics) {
  const auto named = std::ranges::find(dataset.classes, std::to_string(id), &Category::id);
  return {std::to_string(id), named == dataset.classes.end() ? "" : named->name, static_cast<size_t>(labels),
          std::move(metrics)};
}

std::vector<Confusion> confusion_of(const std::vector<Cell>& cells) {
  std::map<std::pair<int64_t, int64_t>, uint64_t> counts;
  for (const Cell& cell : cells) counts[{cell.label, std::max(cell.predicted, -1)}] += cell.count;
  std::vector<Confusion> confusion;
  for (const auto& [key, count] : counts) confusion.push_back({key.first, key.second, count});
  return confusion;
}

ScoredSet scored(Scorer scorer, size_t samples) {
  return {{.metrics = metrics_of(scorer.names, scorer.values(std::vector<uint32_t>(samples, 1)))}, std::move(scorer)};
}

class ClassCollector : public Collector {
 public:
  explicit ClassCollector(const Plan& plan) : plan_(plan) {}

  void add(size_t index, const Tensor& prediction) override {
    const Item& item = plan_.dataset.items[index];
    has_scores_ = prediction.dtype() != DType::int64;
    classes_ = has_scores_ ? prediction.size() : size_t{1} << 20;
    if (cells_.empty())
      std::ranges::for_each(plan_.dataset.items,
                            [&](const Item& each) { check_label(each, each.labels.front(), classes_); });
    const int64_t label = item.labels.front();
    check_label(item, label, classes_);
    const int64_t best = predicted_class(prediction).value_or(-1);
    cells_.push_back({static_cast<uint32_t>(cells_.size()), static_cast<int32_t>(label),
                      static_cast<int32_t>(best < static_cast<int64_t>(classes_) ? std::max<int64_t>(best, -1) : -1),
                      1});
    ranks_.push_back(has_scores_     ? rank_of(prediction.values<float>(), static_cast<size_t>(label))
                     : best == label ? 0
                                     : UINT32_MAX);
    if (plan_.recipe.clip_set && has_scores_) add_clip(item, prediction.values<float>());
  }

  ScoredSet finish(BackendRun& run, std::vector<std::string>& notes) override {
    std::vector<int64_t> tops = plan_.recipe.top_k;
    std::ranges::sort(tops);
    tops.erase(std::ranges::unique(tops).begin(), tops.end());
    if (!has_scores_) tops = {1};
    Scorer scorer;
    for (const int64_t k : tops) scorer.names.push_back(fmt::format("top{}", k));
    scorer.names.emplace_back("mean_class_accuracy");
    if (!videos_.empty()) scorer.names.emplace_back("video_accuracy");
    scorer.values = [tops, cells = cells_, ranks = std::move(ranks_), videos = std::move(videos_)](Weights weights) {
      std::vector<double> values;
      for (const int64_t k : tops) {
        uint64_t right = 0;
        uint64_t all = 0;
        for (size_t i = 0; i < ranks.size(); ++i) right += ranks[i] < k ? weights[i] : 0, all += weights[i];
        values.push_back(static_cast<double>(right) / static_cast<double>(all));
      }
      // As in mmaction2, a class that is only predicted counts as zero.
      std::vector<double> accuracies;
      for (const ClassCounts& each : class_counts(cells, weights))
        accuracies.push_back(each.labelled > 0 ? each.right / each.labelled : each.predicted > 0 ? 0 : NAN);
      values.push_back(mean_of_defined(accuracies));
      if (!videos.empty()) values.push_back(weighted_share(videos, weights));
      return values;
    };
    ScoredSet set = scored(std::move(scorer), cells_.size());
    const auto counts = class_counts(cells_, std::vector<uint32_t>(cells_.size(), 1));
    for (size_t id = 0; id < counts.size(); ++id) {
      if (counts[id].labelled > 0)
        set.scores.classes.push_back(
            class_entry(plan_.dataset, id, counts[id].labelled, {{"top1", counts[id].right / counts[id].labelled}}));
    }
    if (set.scores.classes.size() == 1) set.inconclusive_reasons[""] = "all samples have the same label";
    for (const int64_t k : tops) {
      if (std::cmp_greater_equal(k, classes_))
        set.inconclusive_reasons[fmt::format("top{}", k)] =
            fmt::format("the model has only {}", counted(classes_, "class"));
    }
    run.confusion = confusion_of(cells_);
    const size_t named = plan_.dataset.classes.size();
    if (has_scores_ && named > 0 &&
        static_cast<int64_t>(named) + plan_.recipe.label_offset != static_cast<int64_t>(classes_))
      notes.push_back(fmt::format(
          "The data has {}, and the model scores {}. Unless they are its first, list the model's under `classes`.",
          counted(named, "class"), classes_));
    return set;
  }

  std::string usual_metric() const override { return "top1"; }

 private:
  // A video is classified by the sum of its clips' scores. It counts once, so its entry moves to its latest clip and
  // the earlier clips get no weight.
  void add_clip(const Item& item, std::span<const float> scores) {
    const bool is_same_video = std::exchange(video_, item.name) == item.name;
    if (is_same_video) videos_.back() = {};
    if (!is_same_video) sums_.assign(scores.size(), 0);
    std::ranges::transform(sums_, scores, sums_.begin(), std::plus());
    videos_.push_back({best_class(sums_) == item.labels.front() ? 1.0 : 0.0, 1});
  }

  const Plan& plan_;
  bool has_scores_ = true;
  size_t classes_ = 0;
  std::vector<Cell> cells_;
  std::vector<uint32_t> ranks_;
  std::string video_;
  std::vector<float> sums_;
  std::vector<std::array<double, 2>> videos_;
};

class LabelSetCollector : public Collector {
 public:
  explicit LabelSetCollector(const Plan& plan) : plan_(plan) {}

  void add(size_t index, const Tensor& prediction) override {
    const Item& item = plan_.dataset.items[index];
    if (by_class_.empty()) by_class_.resize(prediction.size());
    if (prediction.size() != by_class_.size() || prediction.dtype() != DType::float32)
      fail_input("the prediction for {} is {}; sets of labels need a score for each class", item.name,
                 type_text(prediction));
    for (size_t i = 0; i < by_class_.size(); ++i) {
      const float score = prediction.values<float>()[i];
      by_class_[i].push_back({std::isnan(score) ? -INFINITY : score, samples_ & INT32_MAX});
    }
    for (const int64_t label : item.labels) {
      check_label(item, label, by_class_.size());
      by_class_[static_cast<size_t>(label)].back().positive = 1;
    }
    ++samples_;
  }

  ScoredSet finish(BackendRun& /*run*/, std::vector<std::string>& /*notes*/) override {
    for (auto& ranked : by_class_) std::ranges::sort(ranked, std::greater(), &Ranked::score);
    const auto by_class = std::make_shared<const std::vector<std::vector<Ranked>>>(std::move(by_class_));
    ScoredSet set = scored({{"mAP"},
                            [by_class](Weights weights) {
                              std::vector<double> precisions;
                              for (const auto& ranked : *by_class)
                                precisions.push_back(average_precision(ranked, weights));
                              return std::vector{mean_of_defined(precisions)};
                            }},
                           samples_);
    const std::vector<uint32_t> once(samples_, 1);
    for (size_t id = 0; id < by_class->size(); ++id) {
      const auto labels = std::ranges::count_if((*by_class)[id], [](const Ranked& each) { return each.positive != 0; });
      if (labels > 0)
        set.scores.classes.push_back(class_entry(plan_.dataset, id, static_cast<double>(labels),
                                                 {{"mAP", average_precision((*by_class)[id], once)}}));
    }
    return set;
  }

  std::string usual_metric() const override { return "mAP"; }

 private:
  const Plan& plan_;
  uint32_t samples_ = 0;
  std::vector<std::vector<Ranked>> by_class_;
};

class PixelCollector : public Collector {
 public:
  explicit PixelCollector(const Plan& plan) : plan_(plan) {}

  void add(size_t index, const Tensor& prediction) override {
    const Recipe& recipe = plan_.recipe;
    const fs::path stem = recipe.labels / stem_of(plan_.dataset.items[index]);
    const fs::path file = stem.native() + (fs::exists(stem.native() + ".npy") ? ".npy" : ".png");
    Tensor labels = extension_of(file) == ".npy" ? astype(read_npy(file), DType::int32) : decode_label_map(file);
    if (recipe.masks_follow_input && labels.shape().size() == 2) labels = as_input(labels);
    if (labels.shape() != prediction.shape())
      fail_input("{} is {}, and its picture {}. If the picture is turned by EXIF, set `exif: ignore`", file.string(),
                 shape_text(labels.shape()), shape_text(prediction.shape()));
    const auto classes = static_cast<int64_t>(recipe.classes.empty() ? INT16_MAX : recipe.classes.size());
    std::map<std::pair<int32_t, int32_t>, uint32_t> counts;
    auto last = counts.end();
    std::vector<uint32_t> at_void;  // By predicted class.
    for (size_t i = 0; i < labels.size(); ++i) {
      const int32_t raw = labels.values<int32_t>()[i];
      const int32_t predicted = prediction.values<int16_t>()[i];
      if (predicted == -1) continue;
      if (raw == recipe.ignore_label) {
        if (static_cast<size_t>(predicted) >= at_void.size()) at_void.resize(static_cast<size_t>(predicted) + 1);
        ++at_void[static_cast<size_t>(predicted)];
        continue;
      }
      const int64_t label = raw + recipe.label_offset;
      if (label < 0 || label >= classes)
        fail_input("{} has the label {}, which is no class. If it means void, set `ignore_label`", file.string(), raw);
      const std::pair key(static_cast<int32_t>(label), predicted);
      if (last == counts.end() || last->first != key) last = counts.try_emplace(key).first;
      ++last->second;
    }
    for (const auto& [key, count] : counts) cells_.push_back({samples_, key.first, key.second, count});
    for (size_t predicted = 0; predicted < at_void.size(); ++predicted) {
      if (at_void[predicted] > 0)
        void_cells_.push_back({samples_, 1, static_cast<int32_t>(predicted), at_void[predicted]});
    }
    ++samples_;
  }

  ScoredSet finish(BackendRun& run, std::vector<std::string>& notes) override {
    if (has_binary_masks()) {
      std::ranges::copy(void_cells_, std::back_inserter(cells_));
      notes.emplace_back("The label maps hold only 0 and 255, so 255 is read as class 1, and not as void.");
    }
    const auto overlap = [](const ClassCounts& each) {
      return each.labelled + each.predicted > 0 ? each.right / (each.labelled + each.predicted - each.right) : NAN;
    };
    ScoredSet set = scored({{"mIoU", "pixel_accuracy"},
                            [overlap, cells = cells_](Weights weights) {
                              std::vector<double> overlaps;
                              ClassCounts total;
                              for (const ClassCounts& each : class_counts(cells, weights)) {
                                overlaps.push_back(overlap(each));
                                total = {total.right + each.right, total.labelled + each.labelled};
                              }
                              return std::vector{mean_of_defined(overlaps),
                                                 total.labelled > 0 ? total.right / total.labelled : NAN};
                            }},
                           samples_);
    const auto counts = class_counts(cells_, std::vector<uint32_t>(samples_, 1));
    for (size_t id = 0; id < counts.size(); ++id) {
      if (!std::isnan(overlap(counts[id])))
        set.scores.classes.push_back(
            class_entry(plan_.dataset, id, counts[id].labelled, {{"mIoU", overlap(counts[id])}}));
    }
    run.confusion = confusion_of(cells_);
    return set;
  }

  std::string usual_metric() const override { return "mIoU"; }

 private:
  // Paint programs save a mask of two classes as black and white. A dataset whose only class is 0 would measure
  // nothing.
  bool has_binary_masks() const {
    const auto is_background = [](const Cell& cell) { return cell.label == 0; };
    return plan_.recipe.ignore_label == 255 && plan_.recipe.label_offset == 0 && !void_cells_.empty() &&
           std::ranges::all_of(cells_, is_background);
  }

  // Resizes, crops and pads a label map as the picture was, but by the nearest pixel. Void labels and padding become
  // the background class.
  Tensor as_input(const Tensor& labels) const {
    Tensor bytes = astype(labels, DType::uint8);
    std::ranges::replace(bytes.mutable_values<uint8_t>(), 255, 0);
    std::vector<PictureTransform> transforms;
    for (PictureTransform transform : *plan_.recipe.transforms) {
      if (auto* resize = std::get_if<Resize>(&transform))
        std::tie(resize->as_pillow, resize->filter) = std::pair(true, Filter::nearest);
      if (auto* pad = std::get_if<Pad>(&transform)) pad->value = {0};
      if (!std::holds_alternative<Normalize>(transform)) transforms.push_back(transform);
    }
    const Picture picture =
        Picture(bytes.reshape({labels.shape()[0], labels.shape()[1], 1})).transformed(transforms).front();
    Tensor moved = Tensor::empty(DType::float32, {picture.placement().input[0], picture.placement().input[1]});
    picture.write_planes(moved.mutable_values<float>().data(), 0);
    return astype(moved, DType::int32);
  }

  const Plan& plan_;
  uint32_t samples_ = 0;
  std::vector<Cell> cells_;
  std::vector<Cell> void_cells_;  // The void pixels, counted as if they were of class 1.
};

}  // namespace

std::unique_ptr<Collector> collect_classes(const Plan& plan) { return std::make_unique<ClassCollector>(plan); }
std::unique_ptr<Collector> collect_label_sets(const Plan& plan) { return std::make_unique<LabelSetCollector>(plan); }
std::unique_ptr<Collector> collect_pixels(const Plan& plan) { return std::make_unique<PixelCollector>(plan); }

}  // namespace twinrun
