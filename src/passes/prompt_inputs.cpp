#include "passes/prompt_inputs.h"

#include "core/arrays.h"
#include "core/fail.h"
#include "model/folder.h"
#include "sequence/state.h"
#include "sequence/token_batch.h"

namespace twinrun {
namespace {

bool is_code(const fs::path& model) { return extension_of(model_file(model)) == ".py"; }

}  // namespace

PromptInputs::PromptInputs(const Sides& sides, const CompareOptions& options) : options_(options) {
  for (const PendingSide& pending : sides) {
    if (!pending.side) continue;
    models_.push_back(sides_.emplace_back(*pending.side).place());
    takes_types_ |= std::ranges::count(declared_ports(*pending.side).inputs, "token_type_ids", &Port::name) > 0;
  }
  if (options.sequence.prompts.empty()) return;
  sources_ = read_prompts(options.sequence.prompts);
  // A live model has no files, and may know of a tokenizer once it is loaded.
  const auto has_files = [](const PendingSide& each) {
    return each.side && each.side->backend->capabilities().loads_file;
  };
  if (const ModelConfig config = read_model_config(models_.empty() ? "" : models_.front()); config.generates) {
    for (const PromptSource& source : sources_) require_readable(source, config);
  }
  if (std::ranges::all_of(sides, has_files) && std::ranges::none_of(models_, is_code))
    require_tokenizer(models_, options.settings);
  if (const auto found = find_tokenizer(models_, options.settings)) {
    source_ = *found;
    loading_ = std::async(std::launch::async, [this] {
      try {
        encode_prompt(sources_.front(), codec_.emplace(source_, options_.settings, sides_));
      } catch (const Error&) {
        return;  // This only warms it up. The real call fails again, once more is known about the model.
      }
    });
  }
}

TextCodec& PromptInputs::codec() {
  if (loading_.valid()) loading_.get();
  return codec_ ? *codec_ : codec_.emplace(require_tokenizer(models_, options_.settings), options_.settings, sides_);
}

TextCodec* PromptInputs::codec_of(const fs::path& folder) {
  return !sources_.empty() && source_ == folder ? &codec() : nullptr;
}

std::vector<Prompt> PromptInputs::prompts(const Runner& reference, const ModelConfig& config,
                                          const std::vector<Port>& source_ports, size_t steps) {
  // A live model remembers the folder or the repository that it came from.
  if (const auto& settings = reference.info().settings; settings.contains("pretrained") && !loading_.valid()) {
    const std::string& origin = settings.at("pretrained");
    const bool is_remote = !sources_.empty() && !fs::exists(origin) && is_hub_folder("hf://" + origin);
    models_.emplace_back(is_remote ? fetch_hub_folder("hf://" + origin, {}, options_.settings) : fs::path(origin));
  }
  std::vector<Prompt> made;
  made.reserve(sources_.size());
  for (const PromptSource& source : sources_) made.push_back(make_prompt(source, codec(), config, steps));
  for (size_t i = 0; sources_.empty() && i < options_.inputs.seeded_samples; ++i)
    made.push_back(seeded_prompt(config, source_ports, steps, options_.settings.seed, i));
  if (made.empty()) fail_input("there is nothing to compare on 0 samples");
  return made;
}

Samples PromptInputs::listed(const std::vector<Prompt>& prompts) const {
  Samples samples{.seeded = sources_.empty()};
  for (const Prompt& prompt : prompts)
    samples.sources.push_back({prompt.name, [source = prompt.source] { return source; }});
  if (samples.seeded) samples.notes.emplace_back("The prompts are seeded. Real ones, given with --prompts, test more.");
  return samples;
}

std::vector<Tensors> PromptInputs::samples() {
  const ModelConfig config = read_model_config(models_.front());
  const int64_t most = config.context.value_or(INT64_MAX);
  std::vector<Tensors> made;
  made.reserve(sources_.size() + 1);
  for (const PromptSource& source : sources_) {
    Tensors& sample = made.emplace_back(encode_prompt(source, codec()));
    const Tensor* ids = find(sample, "input_ids");
    if (ids != nullptr && std::cmp_greater(ids->size(), most))
      fail_input("{} has {} tokens, and the model has {} positions. Shorten it", source.name, ids->size(), most);
    if (ids != nullptr && takes_types_ && find(sample, "token_type_ids") == nullptr)
      sample.push_back({"token_type_ids", from_doubles(DType::int64, ids->shape(), std::vector(ids->size(), 0.0))});
  }
  // One more sample is the first with padding, so that a mask that is ignored shows.
  const Tensor* ids = find(made.front(), "input_ids");
  if (ids != nullptr && find(made.front(), "attention_mask") != nullptr &&
      std::cmp_less(ids->size() + policy::least_padding, most))
    made.push_back(TokenBatch({{.source = made.front()}}, config.pad_token, policy::least_padding).encoder_inputs());
  return made;
}

std::string PromptInputs::text_of(std::span<const int64_t> tokens) {
  try {
    return codec().decode(tokens, true);
  } catch (const Error&) {
    return "";  // Seeded prompts need no tokenizer.
  }
}

}  // namespace twinrun
