// What was found out about one stage of two programs.
#pragma once

#include <algorithm>

#include "verdict/causes.h"

namespace twinrun {

struct StageReport {
  Verdict verdict = Verdict::match;
  std::vector<std::string> sentences;  // What the causes do not say.
  std::vector<Cause> causes;
  std::string advice;  // What would settle a stage that is inconclusive.
  std::vector<std::string> notes;

  void say(Verdict found, const std::string& sentence) {
    verdict = std::max(verdict, found);
    if (std::ranges::count(sentences, sentence) == 0) sentences.push_back(sentence);
  }

  // The first evidence of each kind stands for all.
  void blame(const std::vector<ProvedCause>& found) {
    const std::vector<Cause> known = causes;
    for (const ProvedCause& cause : found) {
      verdict = Verdict::mismatch;
      if (std::ranges::count(known, row_of(cause.kind).name, &Cause::kind) == 0) causes.push_back(to_result(cause));
    }
  }

  bool has_cause(CauseKind kind) const { return std::ranges::count(causes, row_of(kind).name, &Cause::kind) > 0; }
};

}  // namespace twinrun
