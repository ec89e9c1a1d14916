#include "detection/systematic.h"

#include <algorithm>
#include <cmath>
#include <map>

#include <fmt/format.h>

#include "core/text.h"
#include "detection/corrections.h"
#include "detection/selection.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

bool is_below_percent(size_t part, size_t whole, size_t percent) { return part * 100 < whole * percent; }

// Takes evenly spaced frames among those that have boxes on both sides, all of them finite.
std::vector<MatchedFrame> sample_frames(const Matching& matching) {
  size_t boxes = 0;
  for (const MatchedFrame& frame : matching.frames) boxes += frame.boxes[0].size();
  std::vector<MatchedFrame> sample;
  size_t usable = 0;
  for (const MatchedFrame& frame : matching.frames) {
    const auto is_sound = [](const Boxes& side) { return !side.empty() && std::ranges::all_of(side, is_finite); };
    if (std::ranges::all_of(frame.boxes, is_sound) && usable++ % (boxes / policy::box_sample_size + 1) == 0)
      sample.push_back(frame);
  }
  return sample;
}

// How many boxes agree, in two tiers: closely at index 0, and loosely at index 1. policy.h defines both.
using Agreeing = std::array<size_t, 2>;

Agreeing count_agreeing(const Matching& matching, const MatchedFrame& frame, const std::vector<Field>& fields) {
  Agreeing count{};
  for (const auto& [i, j] : pairs_by_place(matching, frame.boxes[0], frame.boxes[1])) {
    const Box& reference = frame.boxes[0][i];
    const Box& test = frame.boxes[1][j];
    for (size_t tier = 0; tier < 2; ++tier) {
      const auto agrees = [&](Field field) {
        const double bound = std::max(policy::close_agreement_in_bounds * matching.rounding.of(reference, field),
                                      tier == 0 ? 0 : policy::loose_agreement_share * extent(reference, field));
        return std::abs(difference(reference, test, field)) <= bound;
      };
      count[tier] += (fields.empty() ? same_class(reference, test) : std::ranges::all_of(fields, agrees)) ? 1 : 0;
    }
  }
  return count;
}

Agreeing count_agreeing(const Matching& matching, const std::vector<MatchedFrame>& frames,
                        const std::vector<Field>& fields) {
  Agreeing total{};
  for (const MatchedFrame& frame : frames) {
    const Agreeing count = count_agreeing(matching, frame, fields);
    total = {total[0] + count[0], total[1] + count[1]};
  }
  return total;
}

// A wrong correction may make the boxes of a crowded frame so large that each is near all others. So it is first tried
// on a few boxes of the side that has fewer, and must bring half of the share that it needs to agree.
bool is_promising(const Matching& matching, MatchedFrame frame, const std::vector<Field>& fields) {
  Boxes& fewer = frame.boxes[frame.boxes[0].size() <= frame.boxes[1].size() ? 0 : 1];
  const size_t step = fewer.size() / policy::screened_boxes;
  if (step < 2) return true;
  size_t place = 0;
  std::erase_if(fewer, [&](const Box&) { return place++ % step != 0; });
  return !is_below_percent(2 * count_agreeing(matching, frame, fields)[1], fewer.size(),
                           policy::corrected_boxes_percent);
}

// A correction that works, with the frames as it leaves them.
struct Proof {
  ProvedCause cause;
  std::vector<MatchedFrame> corrected;
  double strength = 0;  // The agreeing boxes of both tiers, without those that the correction was fitted to.
};

std::optional<Proof> prove(const Matching& matching, const std::vector<MatchedFrame>& frames,
                           const Correction& correction) {
  Proof proof{correction.cause, frames};
  size_t possible = 0;
  for (size_t i = 0; i < frames.size(); ++i) {
    possible += std::min(frames[i].boxes[0].size(), frames[i].boxes[1].size());
    for (Box& box : proof.corrected[i].boxes[1]) correction.apply(box, i);
  }
  if (std::ranges::none_of(proof.corrected,
                           [&](const MatchedFrame& each) { return is_promising(matching, each, correction.fields); }))
    return std::nullopt;
  const Agreeing after = count_agreeing(matching, proof.corrected, correction.fields);
  if (is_below_percent(after[1], possible, policy::corrected_boxes_percent)) return std::nullopt;
  const Agreeing before = count_agreeing(matching, frames, correction.fields);
  for (size_t tier = 0; tier < (correction.must_be_close ? 1 : 2); ++tier) {
    const size_t least =
        correction.fitted +
        (tier == 0 && !correction.fields.empty() ? policy::fewest_close_agreements : policy::fewest_loose_agreements);
    if (after[tier] < least ||
        is_below_percent(after[tier] - correction.fitted, possible - correction.fitted,
                         policy::corrected_boxes_percent) ||
        before[tier] * policy::corrected_boxes_factor > after[tier])
      continue;
    const std::string how_closely = tier == 0 ? "" : fmt::format(" to {:g}%", 100 * policy::loose_agreement_share);
    proof.cause.evidence += fmt::format(". With that undone, {} of {} agree{}, against {} before", after[tier],
                                        counted(possible, "box"), how_closely, before[tier]);
    proof.strength = static_cast<double>(after[0] + after[1]) - 2.0 * static_cast<double>(correction.fitted);
    return proof;
  }
  return std::nullopt;
}

// Tests whether each frame of the test side has the boxes of the frame before. That happens when outputs are read
// before their run has ended.
std::optional<ProvedCause> lag_cause(const Matching& matching) {
  const std::vector<Field> fields = matching.view == View::picture
                                        ? std::vector{Field::x1, Field::y1, Field::x2, Field::y2}
                                        : std::vector{Field::x, Field::y, Field::z};
  size_t possible = 0;
  std::array<size_t, 2> agreeing{};
  for (size_t i = 1; i < std::min(matching.frames.size(), policy::most_frames_for_lag); ++i) {
    const Boxes& late = matching.frames[i].boxes[1];
    possible += late.size();
    for (size_t lag = 0; lag < 2; ++lag)
      agreeing[lag] +=
          count_agreeing(matching, MatchedFrame{.boxes = {matching.frames[i - lag].boxes[0], late}}, fields)[0];
  }
  if (agreeing[1] < policy::fewest_lagging_boxes ||
      is_below_percent(agreeing[1], possible, policy::corrected_boxes_percent) ||
      agreeing[0] * policy::corrected_boxes_factor > agreeing[1])
    return std::nullopt;
  return ProvedCause{
      CauseKind::frame_lag,
      fmt::format("the test side is a frame late: {} of {} are those of the reference's frame before, and {} "
                  "those of the same frame",
                  agreeing[1], counted(possible, "box"), agreeing[0]),
      "Wait for the run to end before its outputs are read, and check how the files are numbered."};
}

}  // namespace

std::vector<ProvedCause> systematic_causes(const Matching& matching) {
  if (const auto cause = lag_cause(matching)) return {*cause};
  std::vector<MatchedFrame> frames = sample_frames(matching);
  std::vector<ProvedCause> causes;
  for (int round = 0; round < policy::most_box_causes && !frames.empty(); ++round) {
    std::optional<Proof> best;
    for (const Correction& correction : corrections_for(matching, frames)) {
      if (std::ranges::count(causes, correction.cause.kind, &ProvedCause::kind) > 0) continue;
      if (auto proof = prove(matching, frames, correction); proof && (!best || proof->strength > best->strength))
        best = std::move(proof);
    }
    if (!best) break;
    causes.push_back(best->cause);
    frames = std::move(best->corrected);
  }
  // One threshold cuts elsewhere among scores that have gone through another function.
  const bool has_other_scores = std::ranges::count(causes, CauseKind::activation, &ProvedCause::kind) > 0;
  for (const ProvedCause& cause : selection_causes(matching, causes.empty() ? matching.frames : frames)) {
    if (cause.kind != CauseKind::score_threshold || !has_other_scores) causes.push_back(cause);
  }
  return causes;
}

std::optional<ProvedCause> inputs_differ_cause(const Matching& matching) {
  // The agreeing and the moved pairs of each class. Moved pairs count only in a class that also has agreeing ones,
  // because a class that never agrees may have wrong anchors instead.
  std::map<std::string, std::array<size_t, 2>> counts;
  size_t pairs = 0;
  for (const MatchedFrame& frame : matching.frames) {
    for (const auto& [i, j] : frame.pairs) {
      const Box& reference = frame.boxes[0][i];
      const Box& test = frame.boxes[1][j];
      int fields = 0;
      int fields_off = 0;
      bool has_tight_bounds = true;
      bool score_kept = false;
      for (const Field field : predicted_fields) {
        if (!reference.has(field) || !test.has(field)) continue;
        const double bound = matching.rounding.of(reference, field);
        const double error = std::abs(difference(reference, test, field));
        ++fields;
        fields_off += error > bound * policy::moved_field_in_bounds ? 1 : 0;
        has_tight_bounds = has_tight_bounds && bound <= policy::widest_agreeing_bound_share * extent(reference, field);
        score_kept = score_kept || (field == Field::score && error <= bound * policy::moved_score_in_bounds);
      }
      const double worst = matching.rounding.worst_ratio(reference, test);
      ++pairs;
      counts[test.label][0] += worst <= 1 && has_tight_bounds ? 1 : 0;
      counts[test.label][1] += worst >= policy::moved_pair_in_bounds && fields_off * 2 > fields && !score_kept ? 1 : 0;
    }
  }
  size_t agree = 0;
  size_t moved = 0;
  for (const auto& [label, count] : counts) {
    agree += count[0];
    moved += count[0] > 0 ? count[1] : 0;
  }
  if (std::min(agree, moved) < policy::fewest_agreeing_or_moved_pairs ||
      is_below_percent(agree, pairs, policy::agreeing_pairs_percent) ||
      is_below_percent(moved, pairs, policy::moved_pairs_percent) ||
      is_below_percent(moved, pairs - agree, policy::moved_of_differing_pairs_percent))
    return std::nullopt;
  return ProvedCause{
      CauseKind::inputs_differ,
      fmt::format(
          "{} of {} pairs agree to printed precision, while {} have moved in most fields. Wrong weights or wrong "
          "decoding would move them all, so those are right, and the inputs differ in places",
          agree, pairs, moved),
      matching.view == View::picture
          ? "Compare the two sides' preprocessed inputs."
          : "Compare the two sides' pillars or voxels. A cap on their number, fixed at export, drops "
            "parts of a cloud; --points tests that."};
}

}  // namespace twinrun
