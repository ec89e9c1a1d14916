#include "twinrun/bench.h"

#include "cli/arguments.h"
#include "core/fail.h"
#include "core/file.h"
#include "core/text.h"

namespace twinrun::cli {

Command bench_command() {
  const auto options = std::make_shared<BenchOptions>();
  const auto take_config = [options](const std::string& text) {
    if (!options->config.empty())
      fail_input("there are two configurations, {} and {}. Give one", options->config.string(), text);
    options->config = text;
  };
  const auto take_model = [options, take_config](const std::string& text) {
    if (is_configuration(text)) return take_config(text);
    options->models.emplace_back(text);
  };
  const auto sweep = [](const char* flag, std::vector<size_t>& sizes) {
    return [flag, &sizes](const std::string& text) {
      for (const std::string& part : split(text, ",")) sizes.push_back(count_from(part, flag, 1));
    };
  };
  Command command{.name = "bench",
                  .summary = "How fast models run on back ends, side by side",
                  .examples =
                      "  twinrun bench net.onnx --on onnxruntime --on openvino --batch 1,8\n"
                      "  twinrun bench net.onnx int8.onnx --profile"};
  command.arguments = {
      {"MODEL", "", "One or more models; or a configuration of eval, for its first sample", take_model,
       Count::repeated},
      {"--on", "BACKEND", "A back end; later entries are held against the first",
       [options](const auto& text) { options->backends.push_back(text); }, Count::repeated},
      {"--config", "FILE", "A configuration of eval, whose first sample is the input", take_config},
      {"--prompts", "FILE", "Time generation after these: lines or a table of texts, or recordings",
       [options](const auto& text) { options->prompts = text; }},
      {"--steps", "N", "So many tokens after each prompt (default: 32)",
       [options](const auto& text) { options->steps = count_from(text, "--steps", 2); }},
      {"--batch", "N,...", "Sizes of the inputs' first axis", sweep("--batch", options->batches), Count::repeated},
      {"--threads", "N,...", "Numbers of threads", sweep("--threads", options->threads), Count::repeated},
      {"--in-flight", "N", "Throughput: so many runs at once",
       [options](const auto& text) {
         options->in_flight = static_cast<size_t>(integer_from(text, "--in-flight", 1, 256));
       }},
      {"--iterations", "N", "Exactly so many timed runs (default: until the interval is tight)",
       [options](const auto& text) {
         options->iterations = static_cast<size_t>(integer_from(text, "--iterations", 1, 10'000'000));
       }},
      {"--warmup", "N", "So many untimed runs after the first (default: 0.3 s)",
       [options](const auto& text) {
         options->warmup = static_cast<size_t>(integer_from(text, "--warmup", 0, 10'000'000));
       }},
      {"--time-limit", "SECONDS", "The longest that one entry is timed (default: 10)",
       [options](const auto& text) { options->time_limit_s = number_from(text, "--time-limit", 0.001); }},
      {"--profile", "", "Show the time of each layer", [options](const auto&) { options->profile = true; },
       Count::flag},
      {"--no-check", "", "Rank the entries without checking that they agree",
       [options](const auto&) { options->check = false; }, Count::flag},
      {"--precision", "P", "What later entries are allowed in that check",
       [options](const auto& text) { options->precision = precision_from(text, "--precision"); }},
      {"--baseline", "OLD.json", "Gate: an earlier result of bench",
       [options](const auto& text) { options->baseline = text; }},
      {"--max-slowdown", "X", "How much longer than there an entry may take (default: 0.1, a tenth)",
       [options](const auto& text) { options->max_slowdown = number_from(text, "--max-slowdown", 0); }},
  };
  add_level_arguments(command.arguments, options->levels);
  add_input_arguments(command.arguments, options->inputs);
  add_text_model_arguments(command.arguments, options->settings);
  add_settings_arguments(command.arguments, options->settings);
  command.run = [options](const Progress& progress) {
    options->settings.progress = progress;
    return describe(bench(*options));
  };
  return command;
}

}  // namespace twinrun::cli
