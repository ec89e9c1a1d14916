#include "comparison/dispatch.h"

#include <algorithm>

#include "comparison/prompt_inputs.h"
#include "comparison/stream_comparison.h"
#include "comparison/token_comparison.h"
#include "core/arrays.h"
#include "core/fail.h"
#include "model/format.h"
#include "sequence/state.h"

namespace twinrun {
namespace {

bool any_side(const Sides& sides, const std::function<bool(const ModelOnBackend&)>& holds) {
  return std::ranges::any_of(sides, [&](const PendingSide& each) { return each.side && holds(*each.side); });
}

bool has_state(const ModelOnBackend& side) {
  const DeclaredPorts ports = declared_ports(side);
  return side.holds_state() || !pair_state(names_of(ports.outputs), names_of(ports.inputs), {}).empty();
}

void note_single_pass(ComparisonSet& set) {
  set.samples.notes.emplace_back(
      "The model has state, and each sample ran one pass only, which shows no fault in how the state is passed on. "
      "--prompts, --steps or --state runs it over steps.");
}

}  // namespace

void check_machines_held(const ComparisonSet& set, Deadline start) {
  check_disk_held(start);
  for (const ComparisonRun& run : set.runs) {
    if (run.comparison.error) continue;
    check_host_held(run.comparison.reference, start);
    check_host_held(run.comparison.test, start);
  }
}

ComparisonSet compare_sides(const CompareOptions& options) {
  Sides sides = open_sides(options);
  const SequenceOptions& sequence = options.sequence;
  const InputOptions& inputs = options.inputs;
  const bool has_tensors = !inputs.paths.empty() || !inputs.samples.empty();
  const bool has_prompts = !sequence.prompts.empty();
  if (has_tensors && has_prompts) fail_input("both --inputs and --prompts came. Give one of them");
  for (const StateLink& link : sequence.state) {
    if (std::ranges::count(sequence.state, link.input, &StateLink::input) > 1)
      fail_input("--state feeds the input '{}' twice. Give each input one output", link.input);
  }
  const bool asks_for_steps = sequence.steps || sequence.max_kl || !sequence.state.empty();
  const bool describes_one_pass = has_tensors || !inputs.shapes.empty() || !inputs.fills.empty() || options.vary_shapes;

  const bool has_cache =
      any_side(sides, [&](const ModelOnBackend& side) { return is_cached_decoder(side, sequence.state); });
  const bool generates = any_side(sides, [&](const ModelOnBackend& side) {
    return (has_prompts || asks_for_steps || is_transformers_folder(side.model)) &&
           read_model_config(side.model).generates;
  });
  const bool reads_tokens = any_side(sides, [](const ModelOnBackend& side) {
    return std::ranges::count(declared_ports(side).inputs, "input_ids", &Port::name) > 0;
  });
  const bool is_stateful = any_side(sides, has_state);
  if (!has_tensors && (asks_for_steps || has_prompts || !describes_one_pass) &&
      (has_cache || generates || (asks_for_steps && sequence.state.empty() && (reads_tokens || has_prompts))))
    return compare_tokens(std::move(sides), options);
  if (asks_for_steps && !has_prompts) {
    if (!sequence.state.empty() || any_side(sides, [](const ModelOnBackend& side) { return side.holds_state(); }))
      return compare_streams(std::move(sides), options);
    fail_input(
        "--steps and --max-kl are for a model with state. Give --prompts in place of --inputs if it generates "
        "tokens, or pair its ports with --state OUTPUT=INPUT");
  }
  if (asks_for_steps) return compare_tokens(std::move(sides), options);
  CompareOptions one_pass = options;
  if (has_prompts) one_pass.inputs.samples = PromptInputs(sides, options).samples();
  ComparisonSet set = run_comparisons(std::move(sides), one_pass);
  if (is_stateful) note_single_pass(set);
  return set;
}

}  // namespace twinrun
