#include "detection/unmatched.h"

#include <array>

namespace twinrun {

UnmatchedBox to_result(const ExplainedBox& explained) {
  constexpr std::array reason_names = {"threshold", "nms",           "cap",        "range",
                                       "stale",     "class_changed", "displaced",  "not_finite",
                                       "no_frame",  "systematic",    "unexplained"};
  static_assert(reason_names.size() == static_cast<size_t>(UnmatchedReason::unexplained) + 1);
  const Box& box = *explained.box;
  UnmatchedBox result{.status = explained.status == UnmatchedStatus::missing ? "missing" : "extra",
                      .line = box.line,
                      .label = box.label,
                      .reason = reason_names.at(static_cast<size_t>(explained.reason)),
                      .evidence = explained.evidence,
                      .borderline = explained.borderline};
  for (const Field field : predicted_fields) {
    if (box.has(field)) result.fields[std::string(to_string(field))] = box[field];
  }
  return result;
}

}  // namespace twinrun
