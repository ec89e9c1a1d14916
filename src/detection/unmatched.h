// A box that is on one side only, and the reason for that.
#pragma once

#include <string>
#include <vector>

#include "core/box.h"
#include "twinrun/boxes_result.h"

namespace twinrun {

enum class UnmatchedStatus {
  missing,  // Only the reference has the box.
  extra,    // Only the test side has it.
};

// docs/boxes.md describes each reason.
enum class UnmatchedReason {
  threshold,
  nms,
  cap,
  range,
  stale,
  class_changed,
  displaced,
  not_finite,
  no_frame,
  systematic,
  unexplained,
};

// Why the other side lacks a box.
struct BoxExplanation {
  UnmatchedReason reason = UnmatchedReason::unexplained;
  std::string evidence;
  bool borderline = false;  // Rounding explains it, so it is no mismatch.
};

// An unmatched box inside twinrun. It becomes the public UnmatchedBox.
struct ExplainedBox : BoxExplanation {
  UnmatchedStatus status = UnmatchedStatus::missing;
  const Box* box = nullptr;  // It belongs to the Matching, which must outlive this object.
};

// For each frame of a Matching: its missing boxes, and then its extra ones.
using ExplainedFrames = std::vector<std::vector<ExplainedBox>>;

UnmatchedBox to_result(const ExplainedBox& explained);

}  // namespace twinrun
