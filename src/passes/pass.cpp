#include "passes/pass.h"

#include "passes/prompt_inputs.h"
#include "passes/sample_pass.h"
#include "passes/stream_pass.h"
#include "passes/token_pass.h"

namespace twinrun {

std::unique_ptr<Pass> open_pass(Sides& sides, const CompareOptions& options, const std::optional<Samples>& samples,
                                bool are_seeded) {
  if (samples) return std::make_unique<SamplePass>(sides, options, samples);
  const PassRequest request = request_of(sides, options);
  switch (choose_pass(request)) {
    case PassKind::tokens: return std::make_unique<TokenPass>(sides, options);
    case PassKind::stream: return std::make_unique<StreamPass>(sides, options);
    default: break;
  }
  CompareOptions one_pass = options;
  if (request.has_prompts) one_pass.inputs.samples = PromptInputs(sides, options).samples();
  auto pass = std::make_unique<SamplePass>(sides, one_pass, std::nullopt);
  if (are_seeded) pass->mark_as_seeded();
  if (request.has_state)
    pass->add_note(
        "The model has state, and each sample ran one pass only, which shows no fault in how the state is passed on. "
        "--prompts, --steps or --state runs it over steps.");
  return pass;
}

}  // namespace twinrun
