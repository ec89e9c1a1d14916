#include "detection/systematic.h"

#include <algorithm>
#include <cmath>
#include <map>

#include <fmt/format.h>

#include "core/text.h"
#include "detection/corrections.h"

namespace twinrun {
namespace {

// A fault of this kind is in every frame, so some thousands of boxes show it as well as all.
std::vector<MatchedFrame> sample_frames(const Matching& matching) {
  constexpr size_t most_boxes = 5000;
  size_t boxes = 0;
  for (const MatchedFrame& frame : matching.frames) boxes += frame.boxes[0].size();
  std::vector<MatchedFrame> sample;
  size_t usable = 0;
  for (const MatchedFrame& frame : matching.frames) {
    const auto is_sound = [](const Boxes& side) { return !side.empty() && std::ranges::all_of(side, is_finite); };
    if (std::ranges::all_of(frame.boxes, is_sound) && usable++ % (boxes / most_boxes + 1) == 0) sample.push_back(frame);
  }
  return sample;
}

// Within rounding; and within a few percent, for a fault that has a lower precision's noise on top.
using Agreeing = std::array<size_t, 2>;

Agreeing count_agreeing(const Matching& matching, const MatchedFrame& frame, const std::vector<Field>& fields) {
  Agreeing count{};
  for (const auto& [i, j] : pairs_by_place(matching, frame.boxes[0], frame.boxes[1])) {
    const Box& ours = frame.boxes[0][i];
    const Box& theirs = frame.boxes[1][j];
    for (size_t tier = 0; tier < 2; ++tier) {
      const auto agrees = [&](Field field) {
        const double bound = std::max(2 * matching.leeway.of(ours, field), tier == 0 ? 0 : 0.03 * extent(ours, field));
        return std::abs(difference(ours, theirs, field)) <= bound;
      };
      count[tier] += (fields.empty() ? same_class(ours, theirs) : std::ranges::all_of(fields, agrees)) ? 1 : 0;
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

struct Proof {
  Cause cause;
  std::vector<MatchedFrame> corrected;
  double strength = 0;
};

std::optional<Proof> prove(const Matching& matching, const std::vector<MatchedFrame>& frames,
                           const Correction& correction) {
  Proof proof{correction.cause, frames};
  size_t possible = 0;
  for (size_t i = 0; i < frames.size(); ++i) {
    possible += std::min(frames[i].boxes[0].size(), frames[i].boxes[1].size());
    for (Box& box : proof.corrected[i].boxes[1]) correction.apply(box, i);
  }
  const Agreeing after = count_agreeing(matching, proof.corrected, correction.fields);
  if (after[1] * 10 < possible * 7) return std::nullopt;
  const Agreeing before = count_agreeing(matching, frames, correction.fields);
  for (size_t tier = 0; tier < 2; ++tier) {
    const size_t least = correction.fitted + (tier == 0 && !correction.fields.empty() ? 1 : 3);
    if (after[tier] < least || (after[tier] - correction.fitted) * 10 < (possible - correction.fitted) * 7 ||
        before[tier] * 2 > after[tier])
      continue;
    proof.cause.evidence += fmt::format(". With that undone, {} of {} agree{}, against {} before", after[tier],
                                        counted(possible, "box"), tier == 0 ? "" : " to 3%", before[tier]);
    proof.strength = static_cast<double>(after[0] + after[1]) - 2.0 * static_cast<double>(correction.fitted);
    return proof;
  }
  return std::nullopt;
}

// As when a result is read before the run that makes it has ended.
std::optional<Cause> lag_cause(const Matching& matching) {
  constexpr size_t frames_to_try = 500;
  const std::vector<Field> fields = matching.view == View::picture
                                        ? std::vector{Field::x1, Field::y1, Field::x2, Field::y2}
                                        : std::vector{Field::x, Field::y, Field::z};
  size_t possible = 0;
  std::array<size_t, 2> agreeing{};
  for (size_t i = 1; i < std::min(matching.frames.size(), frames_to_try); ++i) {
    const Boxes& late = matching.frames[i].boxes[1];
    possible += late.size();
    for (size_t lag = 0; lag < 2; ++lag)
      agreeing[lag] +=
          count_agreeing(matching, MatchedFrame{.boxes = {matching.frames[i - lag].boxes[0], late}}, fields)[0];
  }
  if (agreeing[1] < 2 || agreeing[1] * 10 < possible * 7 || agreeing[0] * 2 > agreeing[1]) return std::nullopt;
  return Cause{"frame_lag",
               fmt::format("the test side is a frame late: {} of {} are those of the reference's frame before, and {} "
                           "those of the same frame",
                           agreeing[1], counted(possible, "box"), agreeing[0]),
               "Wait for the run to end before its outputs are read, and check how the files are numbered."};
}

}  // namespace

std::vector<Cause> systematic_causes(const Matching& matching) {
  if (const auto cause = lag_cause(matching)) return {*cause};
  std::vector<MatchedFrame> frames = sample_frames(matching);
  std::vector<Cause> causes;
  for (int round = 0; round < 4 && !frames.empty(); ++round) {
    std::optional<Proof> best;
    for (const Correction& correction : corrections_for(matching, frames)) {
      if (std::ranges::count(causes, correction.cause.kind, &Cause::kind) > 0) continue;
      if (auto proof = prove(matching, frames, correction); proof && (!best || proof->strength > best->strength))
        best = std::move(proof);
    }
    if (!best) break;
    causes.push_back(best->cause);
    frames = std::move(best->corrected);
  }
  return causes;
}

std::optional<Cause> inputs_differ_cause(const Matching& matching) {
  // By class: a class that never agrees may have wrong anchors instead.
  std::map<std::string, std::array<size_t, 2>> counts;
  size_t pairs = 0;
  for (const MatchedFrame& frame : matching.frames) {
    for (const auto& [i, j] : frame.pairs) {
      const Box& ours = frame.boxes[0][i];
      const Box& theirs = frame.boxes[1][j];
      int fields = 0;
      int fields_off = 0;
      bool is_fine = true;
      bool score_kept = false;
      for (const Field field : predicted_fields) {
        if (!ours.has(field) || !theirs.has(field)) continue;
        const double leeway = matching.leeway.of(ours, field);
        const double error = std::abs(difference(ours, theirs, field));
        ++fields;
        fields_off += error > leeway / 2 ? 1 : 0;
        is_fine = is_fine && leeway <= 0.011 * extent(ours, field);
        score_kept = score_kept || (field == Field::score && error <= leeway / 4);
      }
      const double worst = matching.leeway.worst(ours, theirs);
      ++pairs;
      counts[theirs.label][0] += worst <= 1 && is_fine ? 1 : 0;
      counts[theirs.label][1] += worst >= 10 && fields_off * 2 > fields && !score_kept ? 1 : 0;
    }
  }
  size_t agree = 0;
  size_t moved = 0;
  for (const auto& [label, count] : counts) {
    agree += count[0];
    moved += count[0] > 0 ? count[1] : 0;
  }
  if (agree < 2 || agree * 20 < pairs || moved < 2 || moved * 10 < pairs || moved * 4 < pairs - agree)
    return std::nullopt;
  return Cause{
      "inputs_differ",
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
