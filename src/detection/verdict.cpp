#include "detection/verdict.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/fail.h"
#include "core/text.h"
#include "detection/field_errors.h"
#include "detection/reasons.h"
#include "detection/systematic.h"

namespace twinrun {
namespace {

const FieldError* error_of(const BoxComparison& result, std::string_view field) {
  const auto found = std::ranges::find(result.fields, field, &FieldError::field);
  return found == result.fields.end() ? nullptr : &*found;
}

BoxCounts counts_of(const Matching& matching, const MatchedFrame& frame, const std::vector<UnmatchedBox>& unmatched) {
  BoxCounts counts{frame.pairs.size(), frame.unmatched[0].size(), frame.unmatched[1].size()};
  for (const auto& [i, j] : frame.pairs) {
    const Box& ours = frame.boxes[0][i];
    const Box& theirs = frame.boxes[1][j];
    counts.moved += matching.leeway.worst(ours, theirs) <= 1 ? 0 : 1;
    const bool has_yaw = ours.has(Field::yaw) && theirs.has(Field::yaw);
    counts.flipped += has_yaw && std::abs(difference(ours, theirs, Field::yaw)) > 0.9 * std::numbers::pi ? 1 : 0;
  }
  for (const UnmatchedBox& box : unmatched) {
    counts.borderline += box.borderline ? 1 : 0;
    counts.class_changed += box.reason == "class_changed" && box.status == "missing" ? 1 : 0;
  }
  return counts;
}

std::vector<std::string> differences(const BoxComparison& result) {
  const BoxCounts& totals = result.totals;
  std::vector<std::string> found;
  std::array<size_t, 2> real{};
  for (const BoxFrame& frame : result.frames) {
    for (const UnmatchedBox& box : frame.unmatched)
      real[box.status == "extra" ? 1 : 0] += box.borderline || box.reason == "class_changed" ? 0 : 1;
  }
  if (real[0] > 0) found.push_back(counted(real[0], "box") + " lost");
  if (real[1] > 0) found.push_back(counted(real[1], "box") + " that the reference does not have");
  if (totals.class_changed > 0) found.push_back(counted(totals.class_changed, "box") + " of another class");
  if (totals.flipped > 0) found.push_back(counted(totals.flipped, "heading") + " flipped");
  std::vector<std::string> off;
  for (const FieldError& field : result.fields) {
    if (field.beyond_rounding > 0) off.push_back(field.field);
  }
  if (totals.moved > 0)
    found.push_back(
        fmt::format("{} off by more than rounding, in {}", counted(totals.moved, "matched box"), join(off, ", ")));
  for (const FieldError& field : result.fields) {
    if (field.biased && totals.moved == 0)
      found.push_back(fmt::format("{} is off by {:+.2g} throughout", field.field, field.mean));
  }
  return found;
}

std::vector<std::string> missed_gates(const BoxComparison& result, const BoxRules& rules) {
  const BoxCounts& totals = result.totals;
  std::vector<std::string> missed;
  const double recall = static_cast<double>(totals.matched) / static_cast<double>(totals.matched + totals.missing);
  if (rules.min_recall && recall < *rules.min_recall)
    missed.push_back(fmt::format("the recall is {:.4g}, below {:g}", recall, *rules.min_recall));
  if (rules.max_extra && totals.extra > *rules.max_extra)
    missed.push_back(fmt::format("{}, more than {}", counted(totals.extra, "extra box"), *rules.max_extra));
  for (const auto& [field, tolerance] : rules.tolerances) {
    const FieldError* error = error_of(result, field);
    if (error == nullptr && totals.matched > 0) {
      std::vector<std::string> names;
      for (const FieldError& each : result.fields) names.push_back(each.field);
      fail_input("--tolerance names '{}', and the fields that both sides have are {}", field, quoted_list(names));
    }
    if (error == nullptr) {
      missed.push_back(fmt::format("no box matches, so none has its {} within {:g}", field, tolerance));
    } else if (error->max > tolerance * (1 + 1e-9)) {
      missed.push_back(fmt::format("{} is off by up to {:.3g}, more than {:g}", field, error->max, tolerance));
    }
  }
  return missed;
}

void decide(BoxComparison& result, const BoxRules& rules) {
  const BoxCounts& totals = result.totals;
  const bool gated = rules.min_recall || rules.max_extra || !rules.tolerances.empty();
  const std::vector<std::string> found = differences(result);
  const std::vector<std::string> failures = gated ? missed_gates(result, rules) : found;
  if (totals.matched + totals.missing + totals.extra > 0 && !failures.empty()) {
    result.verdict = Verdict::mismatch;
    result.reason = join(failures, "; ");
  } else if (totals.matched == 0) {
    result.verdict = Verdict::inconclusive;
    result.reason = "no box is on both sides, so nothing was compared. Use frames that have objects in them";
  } else if (gated && !found.empty()) {
    result.notes.push_back(fmt::format("The gates hold. Without them this is a mismatch: {}.", join(found, "; ")));
  }
}

void note_what_is_not_compared(BoxComparison& result, const Matching& matching) {
  std::array<size_t, 2> lacking{};
  std::array<std::vector<std::string>, 2> lone_frames;
  for (const MatchedFrame& frame : matching.frames) {
    if (frame.present[0] != frame.present[1]) lone_frames[frame.present[0] ? 0 : 1].push_back(frame.name);
    for (const auto& [i, j] : frame.pairs) {
      lacking[0] += frame.boxes[0][i].label.empty() != frame.boxes[1][j].label.empty() ? 1 : 0;
      lacking[1] += frame.boxes[0][i].has(Field::score) != frame.boxes[1][j].has(Field::score) ? 1 : 0;
    }
  }
  for (size_t i = 0; i < 2; ++i) {
    if (lacking[i] > 0) {
      result.notes.push_back(fmt::format("In {} of {} only one side has a {}, so it is not compared.", lacking[i],
                                         counted(result.totals.matched, "pair"), i == 0 ? "class" : "score"));
    }
    if (!lone_frames[i].empty()) {
      result.notes.push_back(fmt::format("Only the {} has {}: {}.", i == 0 ? "reference" : "test side",
                                         counted(lone_frames[i].size(), "frame"), quoted_list(lone_frames[i])));
    }
  }
}

bool is_mostly_nms(const BoxComparison& result) {
  size_t count = 0;
  for (const BoxFrame& frame : result.frames)
    count += static_cast<size_t>(std::ranges::count(frame.unmatched, "nms", &UnmatchedBox::reason));
  return count * 2 > result.totals.missing + result.totals.extra;
}

// A box that a systematic fault has thrown elsewhere would get a reason of its own by chance.
void put_down_to(const Cause& cause, BoxComparison& result) {
  for (BoxFrame& frame : result.frames) {
    for (UnmatchedBox& box : frame.unmatched) {
      if (box.borderline || box.reason == "class_changed" || box.reason == "no_frame" || box.reason == "not_finite")
        continue;
      box.reason = cause.kind == "frame_lag" && box.status == "extra" ? "stale" : "systematic";
      box.evidence = "see the cause " + cause.kind;
    }
  }
}

}  // namespace

BoxComparison judge_boxes(const Matching& matching) {
  const BoxRules& rules = matching.rules;
  const char* view = std::array{"2d", "bev", "3d"}[static_cast<size_t>(matching.view)];
  BoxComparison result{.matching = rules.distance ? fmt::format("{} centres within {:g}", view, *rules.distance)
                                                  : fmt::format("{} IoU of at least {:g}", view, rules.iou),
                       .fields = field_errors(matching.leeway, matching.frames)};

  auto unmatched = explain_unmatched(matching, result.fields);

  for (size_t i = 0; i < matching.frames.size(); ++i) {
    const MatchedFrame& frame = matching.frames[i];
    const BoxCounts counts = counts_of(matching, frame, unmatched[i]);
    result.frames.push_back({frame.name,
                             !frame.present[0]   ? "test"
                             : !frame.present[1] ? "reference"
                                                 : "",
                             counts, field_errors(matching.leeway, {&frame, 1}), std::move(unmatched[i])});
    for (const auto field : {&BoxCounts::matched, &BoxCounts::missing, &BoxCounts::extra, &BoxCounts::borderline,
                             &BoxCounts::moved, &BoxCounts::flipped, &BoxCounts::class_changed})
      result.totals.*field += counts.*field;
  }
  decide(result, rules);
  note_what_is_not_compared(result, matching);
  if (differences(result).empty()) return result;
  result.causes = systematic_causes(matching);
  const auto moves_boxes = [](const Cause& cause) {
    return !cause.kind.starts_with("class_") && cause.kind != "heading_flipped";
  };
  if (const auto cause = std::ranges::find_if(result.causes, moves_boxes); cause != result.causes.end())
    put_down_to(*cause, result);
  // Where NMS differs, a pair that has moved is two neighbours.
  if (const auto cause = result.causes.empty() && !is_mostly_nms(result) ? inputs_differ_cause(matching) : std::nullopt)
    result.causes.push_back(*cause);
  if (result.causes.empty() && result.totals.moved > 0 && result.totals.moved * 20 <= result.totals.matched) {
    result.notes.emplace_back(
        "Few of the matched boxes have moved. NMS does that when it keeps another of two neighbours whose scores tie, "
        "which cannot be told from a fault here. Gates such as --min-recall accept it.");
  }
  return result;
}

}  // namespace twinrun
