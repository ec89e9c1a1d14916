#include "passes/pass_kind.h"

#include <algorithm>

#include "core/arrays.h"
#include "core/fail.h"
#include "model/format.h"
#include "sequence/model_config.h"
#include "sequence/state.h"

namespace twinrun {

PassRequest request_of(const Sides& sides, const CompareOptions& options) {
  const SequenceOptions& sequence = options.sequence;
  const InputOptions& inputs = options.inputs;
  PassRequest request{.has_tensors = !inputs.paths.empty() || !inputs.samples.empty(),
                      .has_prompts = !sequence.prompts.empty(),
                      .asks_for_steps = sequence.steps || sequence.max_kl || !sequence.state.empty(),
                      .links_state = !sequence.state.empty()};
  request.describes_one_pass =
      request.has_tensors || !inputs.shapes.empty() || !inputs.fills.empty() || options.vary_shapes;
  if (request.has_tensors && request.has_prompts) fail_input("both --inputs and --prompts came. Give one of them");
  for (const StateLink& link : sequence.state) {
    if (std::ranges::count(sequence.state, link.input, &StateLink::input) > 1)
      fail_input("--state feeds the input '{}' twice. Give each input one output", link.input);
  }
  for (const PendingSide& pending : sides) {
    if (!pending.side) continue;
    const ModelOnBackend& side = *pending.side;
    const DeclaredPorts ports = declared_ports(side);
    // An export for features keeps the configuration of the model with its head, so that alone does not decide.
    const bool reads_config = request.has_prompts || request.asks_for_steps || is_transformers_folder(side.model);
    request.generates |=
        is_cached_decoder(side, sequence.state) || (reads_config && read_model_config(side.place()).generates);
    request.reads_tokens |= std::ranges::count(ports.inputs, "input_ids", &Port::name) > 0;
    request.holds_state |= side.holds_state();
    request.has_state |=
        request.holds_state || !pair_state(names_of(ports.outputs), names_of(ports.inputs), {}).empty();
  }
  return request;
}

PassKind choose_pass(const PassRequest& request) {
  if (!request.asks_for_steps)
    return request.generates && (request.has_prompts || !request.describes_one_pass) ? PassKind::tokens
                                                                                     : PassKind::samples;
  if (request.has_prompts) return PassKind::tokens;
  if (!request.has_tensors && (request.generates || (request.reads_tokens && !request.links_state)))
    return PassKind::tokens;
  if (request.links_state || request.holds_state) return PassKind::stream;
  fail_input(
      "--steps and --max-kl are for a model with state. Give --prompts in place of --inputs if it generates "
      "tokens, or pair its ports with --state OUTPUT=INPUT");
}

}  // namespace twinrun
