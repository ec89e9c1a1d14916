// What a comparison of boxes returns. Each field has the same name in the JSON; docs/results.md describes them.
#pragma once

#include "twinrun/document.h"

namespace twinrun {

struct BoxCounts {
  size_t matched = 0;
  size_t missing = 0;        // Only the reference has them.
  size_t extra = 0;          // Only the test side has them.
  size_t borderline = 0;     // Missing or extra boxes that rounding explains.
  size_t moved = 0;          // Matched boxes with a field or a score that is off by more than rounding.
  size_t flipped = 0;        // Matched boxes whose heading is reversed.
  size_t class_changed = 0;  // Each of these also counts as one missing and one extra box.

  // A key for sorting, which is larger for worse counts.
  std::array<size_t, 3> severity() const { return {missing + extra - borderline, moved, borderline}; }
};

// Statistics of test minus reference for one field of the matched boxes. All but the mean are of absolute values.
struct FieldError {
  std::string field;
  size_t pairs = 0;
  double mean = 0;
  double median = 0;
  double p95 = 0;
  double max = 0;
  size_t beyond_rounding = 0;
  bool biased = false;  // The errors lean one way more than rounding would.
};

struct UnmatchedBox {
  std::string status;  // "missing" or "extra".
  size_t line = 0;
  std::string label;
  std::map<std::string, double> fields;
  // "threshold", "nms", "cap", "range", "stale", "class_changed", "displaced", "not_finite", "no_frame", "systematic"
  // or "unexplained".
  std::string reason;
  std::string evidence;
  bool borderline = false;
};

struct CloudCounts {
  size_t points = 0;
  size_t pillars = 0;
  size_t overfull_pillars = 0;
};

struct BoxFrame {
  std::string name;
  std::string only_on;  // "reference" or "test" if the other side lacks the frame.
  BoxCounts counts;
  std::vector<FieldError> fields;
  std::vector<UnmatchedBox> unmatched;
  std::optional<CloudCounts> cloud;
};

struct BoxComparison {
  Verdict verdict = Verdict::match;
  std::string reason;
  std::string matching;  // As in "3d IoU of at least 0.5".
  BoxCounts totals;
  std::vector<FieldError> fields;
  std::vector<BoxFrame> frames;
  std::vector<Cause> causes;
  std::vector<std::string> notes;
  Gallery worst_frames;  // Only the HTML report uses this.
};

struct BoxesResult : BoxComparison {
  Provenance provenance;
};

Document describe(const BoxesResult& result);

}  // namespace twinrun
