#include "detection/verdict.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/fail.h"
#include "core/text.h"
#include "detection/field_errors.h"
#include "detection/reasons.h"
#include "detection/systematic.h"
#include "verdict/causes.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

const FieldError* error_of(const BoxComparison& result, std::string_view field) {
  const auto found = std::ranges::find(result.fields, field, &FieldError::field);
  return found == result.fields.end() ? nullptr : &*found;
}

BoxCounts counts_of(const Matching& matching, const MatchedFrame& frame, const std::vector<ExplainedBox>& unmatched) {
  BoxCounts counts{frame.pairs.size(), frame.unmatched[0].size(), frame.unmatched[1].size()};
  for (const auto& [i, j] : frame.pairs) {
    const Box& reference = frame.boxes[0][i];
    const Box& test = frame.boxes[1][j];
    counts.moved += matching.rounding.worst_ratio(reference, test) <= 1 ? 0 : 1;
    const bool has_yaw = reference.has(Field::yaw) && test.has(Field::yaw);
    counts.flipped +=
        has_yaw && std::abs(difference(reference, test, Field::yaw)) > policy::flipped_heading_share * std::numbers::pi
            ? 1
            : 0;
  }
  for (const ExplainedBox& box : unmatched) {
    counts.borderline += box.borderline ? 1 : 0;
    counts.class_changed +=
        box.reason == UnmatchedReason::class_changed && box.status == UnmatchedStatus::missing ? 1 : 0;
  }
  return counts;
}

void count_boxes(BoxComparison& result, const Matching& matching, const ExplainedFrames& unmatched) {
  result.totals = {};
  for (size_t i = 0; i < matching.frames.size(); ++i) {
    const BoxCounts& counts = result.frames[i].counts = counts_of(matching, matching.frames[i], unmatched[i]);
    for (const auto field : {&BoxCounts::matched, &BoxCounts::missing, &BoxCounts::extra, &BoxCounts::borderline,
                             &BoxCounts::moved, &BoxCounts::flipped, &BoxCounts::class_changed})
      result.totals.*field += counts.*field;
  }
}

// Each way in which the boxes differ by more than rounding, as a clause.
std::vector<std::string> differences(const BoxComparison& result, const ExplainedFrames& unmatched) {
  const BoxCounts& totals = result.totals;
  std::vector<std::string> found;
  std::array<size_t, 2> real{};
  for (const auto& frame : unmatched) {
    for (const ExplainedBox& box : frame) {
      if (!box.borderline && box.reason != UnmatchedReason::class_changed)
        ++real[box.status == UnmatchedStatus::extra ? 1 : 0];
    }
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
    } else if (error->max > tolerance * (1 + policy::arithmetic_slack)) {
      missed.push_back(fmt::format("{} is off by up to {:.3g}, more than {:g}", field, error->max, tolerance));
    }
  }
  return missed;
}

// The verdict goes by the user's gates if there are any, and otherwise by the differences that were `found`.
void decide(BoxComparison& result, const BoxRules& rules, const std::vector<std::string>& found) {
  const BoxCounts& totals = result.totals;
  const bool gated = rules.min_recall || rules.max_extra || !rules.tolerances.empty();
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

bool is_mostly_nms(const ExplainedFrames& unmatched, const BoxCounts& totals) {
  size_t count = 0;
  for (const auto& frame : unmatched)
    count += static_cast<size_t>(std::ranges::count(frame, UnmatchedReason::nms, &ExplainedBox::reason));
  return count * 2 > totals.missing + totals.extra;
}

// Replaces the reasons of unmatched boxes with a cause that moves boxes. Whatever threshold or neighbour such a box
// seems to have met in its wrong place is chance.
void attribute_to(CauseKind cause, ExplainedFrames& unmatched) {
  for (auto& frame : unmatched) {
    for (ExplainedBox& box : frame) {
      if (box.borderline || box.reason == UnmatchedReason::class_changed || box.reason == UnmatchedReason::no_frame ||
          box.reason == UnmatchedReason::not_finite)
        continue;
      const bool is_stale = cause == CauseKind::frame_lag && box.status == UnmatchedStatus::extra;
      box.reason = is_stale ? UnmatchedReason::stale : UnmatchedReason::systematic;
      box.evidence = fmt::format("see the cause {}", row_of(cause).name);
    }
  }
}

// Rounding excuses a lost box only where all else is as close as rounding leaves it.
void withdraw_excuses(const std::vector<ProvedCause>& causes, ExplainedFrames& unmatched) {
  for (auto& frame : unmatched) {
    for (ExplainedBox& box : frame) {
      const auto is_its_cause = [&](const ProvedCause& cause) {
        return row_of(cause.kind).reach == CauseReach::box_places ||
               (cause.kind == CauseKind::nms && box.reason == UnmatchedReason::nms) ||
               (cause.kind == CauseKind::score_threshold && box.reason == UnmatchedReason::threshold);
      };
      box.borderline = box.borderline && std::ranges::none_of(causes, is_its_cause);
    }
  }
}

void add_box_causes(BoxComparison& result, const Matching& matching, ExplainedFrames& unmatched) {
  std::vector<ProvedCause> causes = systematic_causes(matching);
  withdraw_excuses(causes, unmatched);
  const auto moves_boxes = [](const ProvedCause& cause) { return row_of(cause.kind).reach == CauseReach::box_places; };
  if (const auto cause = std::ranges::find_if(causes, moves_boxes); cause != causes.end())
    attribute_to(cause->kind, unmatched);
  // Where NMS differs, a pair that seems to have moved is really two neighbouring boxes, and says nothing of the
  // inputs.
  if (causes.empty() && !is_mostly_nms(unmatched, result.totals)) {
    if (const auto cause = inputs_differ_cause(matching)) causes.push_back(*cause);
  }
  for (const ProvedCause& cause : causes) result.causes.push_back(to_result(cause));
  const BoxCounts& totals = result.totals;
  // A gate that accepts the moved boxes would accept lost ones too.
  const bool loses_few = totals.missing + totals.extra - totals.borderline <= totals.moved;
  if (causes.empty() && loses_few && totals.moved > 0 &&
      totals.moved * 100 <= totals.matched * policy::few_moved_boxes_percent) {
    result.notes.emplace_back(
        "Few of the matched boxes have moved. NMS does that when it keeps another of two neighbours whose scores tie, "
        "which cannot be told from a fault here. Gates such as --min-recall accept it.");
  }
}

}  // namespace

BoxComparison judge_boxes(const Matching& matching) {
  const BoxRules& rules = matching.rules;
  const std::string_view view = view_names[static_cast<size_t>(matching.view)];
  BoxComparison result{.matching = rules.distance ? fmt::format("{} centres within {:g}", view, *rules.distance)
                                                  : fmt::format("{} IoU of at least {:g}", view, rules.iou),
                       .fields = field_errors(matching.rounding, matching.frames)};

  ExplainedFrames unmatched = explain_unmatched(matching, result.fields);

  for (const MatchedFrame& frame : matching.frames) {
    const char* only_on = !frame.present[0] ? "test" : !frame.present[1] ? "reference" : "";
    result.frames.push_back({frame.name, only_on, {}, field_errors(matching.rounding, {&frame, 1})});
  }
  count_boxes(result, matching, unmatched);
  if (!differences(result, unmatched).empty()) {
    add_box_causes(result, matching, unmatched);
    count_boxes(result, matching, unmatched);
  }
  decide(result, rules, differences(result, unmatched));
  note_what_is_not_compared(result, matching);
  for (size_t i = 0; i < unmatched.size(); ++i) {
    for (const ExplainedBox& box : unmatched[i]) result.frames[i].unmatched.push_back(to_result(box));
  }
  return result;
}

}  // namespace twinrun
