#include "checks/detections.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"
#include "detection/scenes.h"
#include "detection/verdict.h"
#include "evaluation/decode/decode.h"
#include "formats/box_rows.h"
#include "passes/metadata_options.h"

namespace twinrun {
namespace {

// As uint8 in BGR, from one row of an input that holds RGB from 0 to 1.
Tensor pixels_in(const Tensor& input, size_t row) {
  Tensor picture = rows_of(input, row, 1).reshape({input.shape().begin() + 1, input.shape().end()});
  if (picture.shape()[0] <= 3) picture = transpose(picture, {1, 2, 0});
  std::vector<double> values = to_doubles(picture);
  for (double& value : values) value = std::clamp(is_float(input.dtype()) ? 255 * value : value, 0.0, 255.0);
  for (size_t i = 0; picture.shape()[2] == 3 && i < values.size(); i += 3) std::swap(values[i], values[i + 2]);
  return from_doubles(DType::uint8, picture.shape(), values);
}

// Empty if the task and the classes are the same.
std::string metadata_difference(const ModelMetadata& reference, const ModelMetadata& test) {
  if (reference.task != test.task)
    return fmt::format("has the task {:?}, and the reference's {:?}", test.task, reference.task);
  if (reference.classes.size() != test.classes.size())
    return fmt::format("names {}, and the reference's {}", counted(test.classes.size(), "class"),
                       reference.classes.size());
  const auto [expected, got] = std::ranges::mismatch(reference.classes, test.classes);
  return got == test.classes.end() ? ""
                                   : fmt::format("calls class {} {:?}, and the reference's {:?}",
                                                 got - test.classes.begin(), *got, *expected);
}

}  // namespace

bool has_raw_head(const ModelOnBackend& reference, const ModelOnBackend& test, const Criteria& criteria) {
  // The original knows the task, and the export how it ends.
  const auto& original = reference.metadata ? reference.metadata : test.metadata;
  return original && original->has_boxes() &&
         (test.metadata ? test.metadata : original)->head == ModelMetadata::Head::raw &&
         criteria.box_outputs.boxes.empty();
}

DetectionsCheck::DetectionsCheck(const CheckRun& check_run)
    : check_run_(check_run),
      metadata_(check_run.reference->side().metadata ? check_run.reference->side().metadata
                                                     : check_run.test->side().metadata),
      rules_(check_run.rule().criteria.box_outputs.rules) {
  rules_.score_threshold = rules_.score_threshold.value_or(metadata_->score_threshold);
  rules_.nms_iou = rules_.nms_iou.value_or(metadata_->nms_iou);
  rules_.max_boxes = rules_.max_boxes.value_or(metadata_->max_boxes);
}

void DetectionsCheck::add_frame(const Tensor& head, const std::array<int64_t, 2>& size, const std::string& name,
                                BoxSet& set) const {
  const Decoding decoding{.kind = Decoding::Kind::yolov8,
                          .normalized = has_boxes_in_shares(check_run_.test->side()),
                          .score_threshold = rules_.score_threshold,
                          .nms_iou = rules_.nms_iou,
                          .max_boxes = rules_.max_boxes,
                          .multi_label = false,
                          .clip = false};
  // Masks and keypoints follow the scores.
  const Tensor rows = rows_of(head.reshape({head.shape()[1], head.shape()[2]}), 0, 4 + metadata_->classes.size());
  add_box_array(decode_detections({{"", rows}}, decoding, {.input = size}), name, name, box_layout("xyxy", {}), set);
  for (Box& box : set.frames.back().boxes)
    box.label = metadata_->classes.at(static_cast<size_t>(parse_integer(box.label).value()));
}

void DetectionsCheck::add(size_t index, const Sample& sample, const Tensors& expected, const Tensors& got) {
  const auto pairs = pair_outputs(names_of(expected), names_of(got), check_run_.rule().criteria).pairs;
  const auto is_head = [&](const NamedTensor& output) {
    const Shape& shape = output.tensor.shape();
    return shape.size() == 3 && std::cmp_greater_equal(shape[1], 4 + metadata_->classes.size()) && shape[1] != shape[2];
  };
  const auto pair = std::ranges::find_if(pairs, [&](const Pair& each) {
    const Tensor& theirs = at(expected, each.reference);
    return is_head({each.reference, theirs}) && theirs.shape() == at(got, each.test).shape();
  });
  if (pair == pairs.end()) {
    obstacle_ = std::ranges::any_of(expected, is_head)
                    ? "the reference's head is paired with no output of its shape"
                    : "no output has the shape of the head that the metadata describes";
    return;
  }
  const Shape& input = sample.tensors.front().tensor.shape();
  if (input.size() != 4) {
    obstacle_ = fmt::format("the first input, {}, is no batch of pictures", shape_text(input));
    return;
  }
  head_ = pair->reference;
  const size_t height_axis = input[1] <= 3 ? 2 : 1;
  const std::array heads = {at(expected, pair->reference), at(got, pair->test)};
  const auto rows = static_cast<size_t>(heads[0].shape()[0]);
  for (size_t row = 0; row < rows; ++row) {
    std::string name = rows == 1 ? sample.name : fmt::format("{}[{}]", sample.name, row);
    if (places_.contains(name)) name += fmt::format(" (sample {})", index + 1);
    places_[name] = {index, row};
    for (size_t side = 0; side < 2; ++side)
      add_frame(rows_of(heads[side], row, 1), {input[height_axis], input[height_axis + 1]}, name, sets_[side]);
  }
}

std::string DetectionsCheck::why_no_boxes(const BoxCounts& totals) const {
  if (places_.empty()) return obstacle_.empty() ? "no sample was run on both sides" : obstacle_;
  const std::string threshold = fmt::format("a score above {:g}", rules_.score_threshold.value());
  return totals.missing + totals.extra == 0 ? "no sample gave a box with " + threshold
                                            : fmt::format("no box with {} is on both sides", threshold);
}

CheckOutcome DetectionsCheck::outcome(ComparisonRun& run, const Samples& samples) const {
  Check check{.precision = check_run_.rule().shown_precision()};
  const Matching matching = match_boxes(sets_[0], sets_[1], rules_, check.precision);
  const auto boxes = std::make_shared<BoxComparison>(judge_boxes(matching));
  if (check_run_.error && boxes->verdict != Verdict::mismatch) return broken_by(*check_run_.error);
  // A tolerance that suits the coordinates hides the scores, and a gate asks for the boxes themselves.
  const bool rests_on_boxes = check_run_.rule().has_whole_tolerance() ||
                              (!head_.empty() && check_run_.rule().tolerance_for(head_)) || rules_.min_recall ||
                              rules_.max_extra || !rules_.tolerances.empty();
  if (boxes->verdict == Verdict::inconclusive) {
    const std::string why = why_no_boxes(boxes->totals);
    const std::string advice = "Give pictures with objects in them, with --inputs";
    if (rests_on_boxes)
      return Unanswered{fmt::format("With a tolerance or a gate the boxes must be compared, and {}.", why),
                        places_.empty() ? "Leave those out." : advice + "."};
    run.comparison.unreached.push_back(
        {"boxes", places_.empty() ? why : fmt::format("{}, so only the raw head was compared. {}", why, advice)});
    return Passed{.is_listed = false};
  }
  if (!obstacle_.empty()) run.comparison.unreached.push_back({"boxes", "on some samples, " + obstacle_});
  boxes->worst_frames = draw_worst_frames(matching, *boxes, {}, [&](const std::string& frame) {
    return pixels_in(samples.at(places_.at(frame).first).tensors.front().tensor, places_.at(frame).second);
  });
  // At fp32 the scores have been judged apart from the coordinates, and far more finely than boxes can be.
  if (boxes->verdict == Verdict::mismatch && check.precision <= Precision::fp32 && !run.has_wrong_network() &&
      !rests_on_boxes) {
    if (check_run_.error) return broken_by(*check_run_.error);
    const std::vector<OutputResult> outputs = check_run_.accumulator.finish().outputs;
    const auto head = std::ranges::find(outputs, head_, &OutputResult::name);
    if (head == outputs.end() || head->verdict != Verdict::match)
      return Unanswered{
          fmt::format("The boxes differ, and the raw heads do not show whether rounding explains that: {}.",
                      boxes->reason),
          "Give pictures like those that the model is meant for, with --inputs."};
    run.add_note(
        fmt::format("The raw heads agree within rounding, which breaks ties in NMS otherwise: {}.", boxes->reason));
    return Passed{.is_listed = false};
  }
  check.boxes = boxes;
  if (boxes->verdict == Verdict::match) return Passed{check};
  check.reason = "boxes: " + boxes->reason;
  return Failed{check};
}

CheckOutcome check_class_names(ComparisonRun& run) {
  const auto& theirs = run.check_runs.front().reference->side().metadata;
  const auto& ours = run.check_runs.front().test->side().metadata;
  if (!theirs || !ours) {
    run.comparison.unreached.push_back(
        {"labels", fmt::format("only the {} has metadata, so the names of the classes were not compared",
                               ours ? "test side" : "reference")});
    return Passed{.is_listed = false};
  }
  const std::string evidence = metadata_difference(*theirs, *ours);
  if (evidence.empty()) return Passed{.is_listed = false};
  run.shipped_causes.push_back(
      {CauseKind::config, "the test side's metadata " + evidence, "Export this checkpoint again."});
  return Failed{{.reason = "the task or the names of the classes"}};
}

}  // namespace twinrun
