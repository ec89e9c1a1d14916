#include "apps/postprocessing.h"

#include <fmt/format.h>

#include "apps/printed_results.h"
#include "core/rounding.h"
#include "formats/box_rows.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

// A program holds the other's outputs in its own type.
Precision precision_of_outputs(const PairedCalls& paired, size_t host) {
  Precision precision = Precision::fp32;
  for (const NetworkPair& network : paired.networks) {
    precision = std::max(precision, network.first_call(host).precision.value_or(precision));
    for (const CallPart& part : network.calls.front()) {
      for (const NamedTensor& output : part.tensors(outward)) {
        if (is_float(output.tensor.dtype())) precision = std::max(precision, precision_of(output.tensor.dtype()));
      }
    }
  }
  return precision;
}

// The last network's outputs for a few of the inputs, by their names.
std::map<std::string, Tensors> last_outputs(const PairedCalls& paired, size_t source) {
  std::map<std::string, Tensors> outputs;
  const NetworkPair& network = paired.networks.back();
  for (const CallPair& pair : network.calls) {
    if (outputs.size() < policy::most_examined_inputs) outputs[network.name_of(pair)] = pair[source].tensors(outward);
  }
  return outputs;
}

}  // namespace

bool ResultJudge::takes_boxes() const {
  return !options_.boxes.reference.format.empty() || !options_.boxes.reference.columns.empty();
}

std::array<ProgramResults, 2> ResultJudge::read(const std::array<ResultSource, 2>& sources) const {
  std::array<ProgramResults, 2> results;
  bool is_by_input = true;
  for (size_t i = 0; i < 2; ++i) {
    const BoxSource& form = sources[i].side == 0 ? options_.boxes.reference : options_.boxes.test;
    const bool names_frames =
        takes_boxes() && std::ranges::count(box_layout(form.format, form.columns).columns, "frame") > 0;
    results[i] = results_of(*sources[i].watched, inputs_, names_frames);
    is_by_input =
        is_by_input && (!results[i].contains("") || (takes_boxes() && (names_frames || !results[i][""].coco.empty())));
  }
  return is_by_input ? results : std::array{joined(results[0], inputs_), joined(results[1], inputs_)};
}

ResultDifference ResultJudge::compare(const std::array<ResultSource, 2>& sources, Precision precision,
                                      bool draws) const {
  const std::array<ProgramResults, 2> results = read(sources);
  if (!takes_boxes()) return compare_printed(results[0], results[1], precision);
  BoxesOptions options = options_.boxes;
  options.precision = precision;
  const auto refitted = std::ranges::find(sources, true, &ResultSource::is_refitted);
  return compare_box_results({results.data(), &results[1]},
                             {options,
                              inputs_,
                              scratch_,
                              {sources[0].side, sources[1].side},
                              {sources[0].is_refitted, sources[1].is_refitted},
                              refitted == sources.end() ? Refit() : Refit{refitted->side, recipes_},
                              draws});
}

StageReport ResultJudge::judge_decoding(const std::array<ResultSource, 2>& sources, const PairedCalls& paired,
                                        size_t source, std::string& cost) const {
  const Precision precision = precision_of_outputs(paired, 1 - source);
  const bool is_refitted = recipes_ != nullptr && (sources[0].is_refitted || sources[1].is_refitted);
  const std::array<ResultSource, 2> as_they_are = {{{sources[0].watched, 0}, {sources[1].watched, 1}}};
  StageReport report;
  ResultDifference found = compare(as_they_are, precision);
  if (is_refitted && found.verdict == Verdict::match && takes_boxes() &&
      compare(sources, precision).verdict == Verdict::mismatch)
    report.notes.emplace_back(
        "The app maps its boxes back as the reference does, which does not undo its own framing of the picture.");
  if (is_refitted && found.verdict == Verdict::mismatch && takes_boxes()) found = compare(sources, precision);
  if (found.verdict == Verdict::match) {
    report.say(Verdict::match, "From the same outputs it makes the same result.");
    return report;
  }
  if (found.verdict == Verdict::mismatch && !takes_boxes()) {
    const std::array<ProgramResults, 2> results = read(sources);
    found.causes = printed_causes(results[0], results[1], last_outputs(paired, source));
  }
  // The outputs were the same, so nothing can be inferred about the inputs.
  std::erase_if(found.causes, [](const Cause& cause) { return cause.kind == row_of(CauseKind::inputs_differ).name; });
  // Numbers may be places in the picture, which each program rightly maps back in its own way.
  if (found.verdict == Verdict::inconclusive || (is_refitted && !takes_boxes() && found.causes.empty())) {
    report.say(Verdict::inconclusive, fmt::format("From the same outputs, {}.", found.clause));
    report.advice = found.verdict == Verdict::mismatch
                        ? "Mend the framing of the picture first, or give --format if the results are boxes."
                    : takes_boxes() ? "Use inputs that have objects in them, and mend the framing of the picture first."
                                    : "Have each program print its result, or write it to {output}.";
    return report;
  }
  report.verdict = Verdict::mismatch;
  report.causes = found.causes;
  cost = found.clause;
  return report;
}

}  // namespace twinrun
