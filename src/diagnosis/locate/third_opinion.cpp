#include "diagnosis/locate/third_opinion.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/text.h"
#include "graph/cut.h"
#include "runtime/built_ins.h"
#include "runtime/registry.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

// A voter's error message is cut to its first line, and to this many characters.
constexpr size_t longest_shown_error = 200;

std::string agree_text(const std::vector<std::string>& voters) {
  if (voters.size() == 1) return voters.front() + " agrees";
  return fmt::format("{} and {} agree", join({voters.begin(), voters.end() - 1}, ", "), voters.back());
}

void give_opinion(Finding& finding, RightSide side, std::string text) {
  finding.right_side = side;
  finding.culprit.third_opinion = std::move(text);
}

}  // namespace

// The voters' names, by what each of them computes.
struct ThirdOpinion::Votes {
  std::vector<std::string> expected;
  std::vector<std::string> got;
  std::vector<std::string> both;
  std::vector<std::string> neither;
  std::string refusal;  // Of the first voter that is installed and could not run the nodes.
};

ThirdOpinion::ThirdOpinion(const ModelOnBackend& reference, const ModelOnBackend& test, const Settings& settings)
    : reference_label_(reference.label) {
  const WorkerLimits limits{std::min(settings.timeout_s, policy::third_opinion_timeout_s)};
  for (const BackendSpec& spec : third_opinion_specs({reference.spec.name, test.spec.name}))
    voters_.push_back({.spec = spec, .label = spec.name, .backend = make_backend(spec, limits)});
  // The worker then waits idle. A failure to start can be ignored, because a vote meets it again.
  started_ = std::async(std::launch::async,
                        [empty = voters_.front().with(graph::cut(test.onnx(), {}, {}, {}))] { Runner{empty}; });
}

ThirdOpinion::Votes ThirdOpinion::vote(const Cut& cut, const Replay& replay) const {
  std::vector<std::pair<std::string, std::future<Tensors>>> runs;
  for (const ModelOnBackend& voter : voters_) {
    // Runtimes take the same short cuts in integer kernels, so there they could outvote the right answer.
    if (replay.rule.is_quantized() && !voter.backend->capabilities().is_onnx_evaluator) continue;
    runs.emplace_back(voter.label,
                      std::async(std::launch::async, [&] { return Runner(voter.with(cut.model)).run(cut.inputs); }));
  }
  Votes votes;
  for (auto& [name, run] : runs) {
    try {
      Tensors opinion = run.get();
      if (opinion.size() == 1) opinion.front().name = replay.expected.front().name;
      const bool is_expected = replay.ratio_of(replay.expected, opinion) <= replay.rule.limit();
      const bool is_got = replay.ratio_of(replay.got, opinion) <= replay.rule.limit();
      (is_expected ? (is_got ? votes.both : votes.expected) : (is_got ? votes.got : votes.neither)).push_back(name);
    } catch (const Error& error) {
      if (votes.refusal.empty() && error.failure().stage != "start")
        votes.refusal = fmt::format("{} gave no opinion: {}", name, first_line(error.what(), longest_shown_error));
    }
  }
  return votes;
}

void ThirdOpinion::judge_runtimes(Finding& finding, const Replay& replay) const {
  const Votes votes = vote({replay.model, replay.inputs}, replay);
  const std::string& test = finding.side.label;
  if (!votes.expected.empty() && !votes.got.empty()) {
    const auto order = votes.expected.size() <=> votes.got.size();
    give_opinion(finding,
                 order == 0  ? RightSide::unknown
                 : order > 0 ? RightSide::reference
                             : RightSide::test,
                 fmt::format("Other runtimes are split: {} with {}, and {} with {}.", agree_text(votes.expected),
                             reference_label_, agree_text(votes.got), test));
  } else if (!votes.expected.empty()) {
    give_opinion(finding, RightSide::reference,
                 fmt::format("{} with {}, so {} is wrong.", agree_text(votes.expected), reference_label_, test));
  } else if (!votes.got.empty()) {
    give_opinion(finding, RightSide::test,
                 fmt::format("{} with {}, so it is the reference, {}, that is wrong.", agree_text(votes.got), test,
                             reference_label_));
  } else if (!votes.both.empty()) {
    give_opinion(finding, RightSide::unknown, votes.both.front() + " lies between the two sides.");
  } else if (!votes.neither.empty()) {
    give_opinion(finding, RightSide::neither, agree_text(votes.neither) + " with neither side.");
  } else {
    give_opinion(finding, RightSide::unknown,
                 votes.refusal.empty() ? "There is no third opinion: no other runtime is installed." : votes.refusal);
  }
}

// Both models ran on one back end, whose kernels may be what is wrong, on the nodes of either.
void ThirdOpinion::judge_models(Finding& finding, const Replay& replay) const {
  const std::string& runtime = finding.side.label;
  const Votes on_test = vote({replay.model, replay.inputs}, replay);
  if (on_test.expected.size() > on_test.got.size()) {
    finding.kind = finding.culprit.nodes.size() == 1 ? CulpritKind::node : CulpritKind::group;
    finding.culprit.detail = fmt::format("The model is right here, and a kernel of {} is wrong: {}.", runtime,
                                         join(replay.symptoms(), "; "));
    return give_opinion(finding, RightSide::reference,
                        fmt::format("On these same nodes, {} with the reference.", agree_text(on_test.expected)));
  }
  const Votes on_reference = finding.reference_layer ? vote(*finding.reference_layer, replay) : Votes{};
  if (on_reference.got.size() > on_reference.expected.size()) {
    finding.kind = finding.culprit.nodes.size() == 1 ? CulpritKind::node : CulpritKind::group;
    finding.culprit.detail =
        fmt::format("Both models are right here, and a kernel of {} is wrong on the reference: {}.", runtime,
                    join(replay.symptoms(), "; "));
    return give_opinion(
        finding, RightSide::test,
        fmt::format("On the reference's own nodes, {} with the test model.", agree_text(on_reference.got)));
  }
  if (!on_test.got.empty() && !on_test.expected.empty()) {
    give_opinion(
        finding, RightSide::unknown,
        fmt::format("On these same nodes, {} with the reference, and {} with {}. Runtimes read them in two ways, so "
                    "write the layer in another way.",
                    agree_text(on_test.expected), agree_text(on_test.got), runtime));
  } else if (!on_test.got.empty()) {
    give_opinion(finding, RightSide::reference,
                 fmt::format("{} with {} on these nodes, so the fault is in the model and not in a kernel.",
                             agree_text(on_test.got), runtime));
  } else {
    give_opinion(finding, RightSide::unknown, "No other runtime could tell whether the model or a kernel is at fault.");
  }
}

void ThirdOpinion::ask(Finding& finding) {
  if (!finding.replay || asked_++ >= policy::most_third_opinions) return;
  started_.wait();
  const Replay replay = *finding.replay;
  finding.expects_other_model ? judge_models(finding, replay) : judge_runtimes(finding, replay);
}

}  // namespace twinrun
