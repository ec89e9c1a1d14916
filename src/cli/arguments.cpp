#include "cli/arguments.h"

#include <cmath>

#include "core/fail.h"
#include "core/file.h"
#include "core/text.h"

namespace twinrun::cli {
namespace {

InputPath input_path_from(const std::string& text) {
  const size_t equals = text.find('=');
  std::error_code ignored;
  if (equals == text.npos || fs::exists(text, ignored)) return {.path = text};
  return {.name = text.substr(0, equals), .path = text.substr(equals + 1)};
}

void add_picture_arguments(Arguments& arguments, PictureOptions& options) {
  const auto take_size = [&](const std::string& text) {
    const std::vector<std::string> sizes = split(text, "x,");
    if (sizes.size() > 2) fail_input("--image-size is '{}'; it takes HEIGHTxWIDTH, or one number for both", text);
    options.height = static_cast<int>(integer_from(sizes.front(), "--image-size", 1, 1 << 15));
    options.width = static_cast<int>(integer_from(sizes.back(), "--image-size", 1, 1 << 15));
  };
  arguments.insert(
      arguments.end(),
      {
          {"--image-size", "HxW", "Pictures: resize to this (default: the model's size)", take_size},
          {"--scale", "X", "Pictures: multiply pixels by this (default: 1/255 for float inputs)",
           [&](const auto& text) { options.scale = number_from(text, "--scale"); }},
          {"--mean", "R,G,B", "Pictures: then subtract this",
           [&](const auto& text) { options.mean = numbers_from(text, "--mean"); }},
          {"--std", "R,G,B", "Pictures: then divide by this",
           [&](const auto& text) { options.std = numbers_from(text, "--std"); }},
          {"--channels", "ORDER", "Pictures: rgb (default), bgr or gray",
           [&](const auto& text) { options.channels = choice_from(text, "--channels", {"rgb", "bgr", "gray"}); }},
          {"--layout", "LAYOUT", "Pictures: nchw or nhwc (default: by the model's shape)",
           [&](const auto& text) { options.layout = choice_from(text, "--layout", {"nchw", "nhwc"}); }},
      });
}

Argument tolerance_argument(const std::string& flag, const std::string& help, Criteria& options,
                            std::optional<double> Tolerance::* field) {
  const auto take = [flag, field, &options](const std::string& text) {
    const auto [output, value] = split_name(text);
    const bool is_cosine = field == &Tolerance::min_cosine;
    (output.empty() ? options.tolerance : options.output_tolerances[output]).*field =
        number_from(value, flag, is_cosine ? -1 : 0, is_cosine ? 1 : INFINITY);
  };
  return {flag, "[OUTPUT=]X", help, take, Count::repeated};
}

void add_sequence_arguments(Arguments& arguments, SequenceOptions& options) {
  const auto take_state = [&](const std::string& text) {
    const auto [output, input] = split_name(text);
    if (output.empty() || input.empty()) fail_input("--state is '{}'; it takes OUTPUT=INPUT", text);
    options.state.push_back({output, input});
  };
  arguments.insert(
      arguments.end(),
      {
          {"--prompts", "FILE", "Lines or a table of texts, or recordings (default: seeded tokens)",
           [&](const auto& text) { options.prompts = text; }},
          {"--steps", "N", "How many steps a model with state runs (default: 32, or every chunk)",
           [&](const auto& text) { options.steps = static_cast<size_t>(integer_from(text, "--steps", 1, 1'000'000)); }},
          {"--max-kl", "X", "The largest mean KL divergence of the token distributions that matches",
           [&](const auto& text) { options.max_kl = number_from(text, "--max-kl", 0); }},
          {"--state", "OUTPUT=INPUT", "Feed this output to this input in the next step", take_state, Count::repeated},
      });
}

}  // namespace

void add_input_arguments(Arguments& arguments, InputOptions& options) {
  const auto take_shape = [&](const std::string& text) {
    options.shapes[split_name(text).first] = shape_from(split_name(text).second, "--shape");
  };
  const auto take_dtype = [&](const std::string& text) {
    options.dtypes[split_name(text).first] = dtype_from(split_name(text).second, "--dtype");
  };
  const auto take_fill = [&](const std::string& text) {
    options.fills[split_name(text).first] = number_from(split_name(text).second, "--fill");
  };
  arguments.insert(arguments.end(),
                   {
                       {"--inputs", "[NAME=]PATH", "One sample, or a folder of samples (default: seeded values)",
                        [&](const auto& text) { options.paths.push_back(input_path_from(text)); }, Count::repeated},
                       {"--shape", "[NAME=]AxB", "The shape of a seeded or raw input, or the size of a named axis",
                        take_shape, Count::repeated},
                       {"--dtype", "[NAME=]TYPE", "The type of an input that the model does not declare", take_dtype,
                        Count::repeated},
                       {"--fill", "NAME=X", "Give an input one value throughout", take_fill, Count::repeated},
                       {"--samples", "N", "How many seeded samples to make (default: 4)",
                        [&](const auto& text) {
                          options.seeded_samples = static_cast<size_t>(integer_from(text, "--samples", 1, 1'000'000));
                        }},
                   });
  add_picture_arguments(arguments, options.pictures);
}

void add_criteria_arguments(Arguments& arguments, Criteria& options) {
  const auto take_map = [&](const std::string& text) {
    const auto [reference, test] = split_name(text);
    if (reference.empty() || test.empty()) fail_input("--map is '{}'; it takes REFERENCE_OUTPUT=TEST_OUTPUT", text);
    options.output_map[reference] = test;
  };
  arguments.insert(
      arguments.end(),
      {
          {"--precision", "P", "What the test side is allowed: fp32, tf32, fp16, bf16, int8 or int4",
           [&](const auto& text) { options.precision = precision_from(text, "--precision"); }},
          tolerance_argument("--atol", "An absolute tolerance, in place of the noise estimate", options,
                             &Tolerance::atol),
          tolerance_argument("--rtol", "A tolerance relative to the reference, in place of the noise estimate", options,
                             &Tolerance::rtol),
          tolerance_argument("--min-cosine", "The lowest cosine similarity, in place of the noise estimate", options,
                             &Tolerance::min_cosine),
          {"--map", "REF=TEST", "Pair these two outputs", take_map, Count::repeated},
          {"--ignore-output", "NAME", "Leave this output out",
           [&](const auto& text) { options.ignored_outputs.push_back(text); }, Count::repeated},
      });
  add_box_output_arguments(arguments, options.box_outputs);
}

void add_timeout_argument(Arguments& arguments, Settings& options) {
  arguments.push_back({"--timeout", "SECONDS", "The longest that one load or one run may take (default: 600)",
                       [&](const auto& text) { options.timeout_s = number_from(text, "--timeout", 0.001); }});
}

void add_settings_arguments(Arguments& arguments, Settings& options) {
  add_timeout_argument(arguments, options);
  arguments.push_back({"--seed", "N", "For seeded inputs and the noise estimate (default: 0)", [&](const auto& text) {
                         options.seed = static_cast<uint64_t>(integer_from(text, "--seed", 0, INT64_MAX));
                       }});
  add_cache_arguments(arguments, options);
}

Argument allow_code_argument(Settings& options) {
  return {"--allow-code", "", "Run the code in a pickled model, or beside a transformers model",
          [&](const auto&) { options.allow_code = true; }, Count::flag};
}

void add_text_model_arguments(Arguments& arguments, Settings& options) {
  arguments.push_back({"--tokenizer", "FOLDER", "The tokenizer, or hf://org/repo (default: the one beside the model)",
                       [&](const auto& text) { options.tokenizer = text; }});
  arguments.push_back(allow_code_argument(options));
}

void add_cache_arguments(Arguments& arguments, Settings& options) {
  arguments.insert(arguments.end(),
                   {{"--cache-dir", "FOLDER", "Where fetched and compiled models are kept (default: ~/.cache/twinrun)",
                     [&](const auto& text) { options.cache_folder = text; }},
                    {"--offline", "", "Use no network: only what the cache holds",
                     [&](const auto&) { options.offline = true; }, Count::flag}});
}

void add_compare_arguments(Arguments& arguments, CompareOptions& options) {
  arguments.insert(
      arguments.end(),
      {
          {"MODEL", "", "The original: .onnx, .pt2, .pt, .keras, file.py:function, another model or a folder",
           [&](const auto& text) { options.model = text; }, Count::required},
          {"TEST_MODEL", "", "The deployed model, if it is another file",
           [&](const auto& text) { options.test_model = text; }},
          {"--ref", "BACKEND", "The reference back end (default for ONNX: onnxruntime:opt=none)",
           [&](const auto& text) { options.reference = text; }},
          {"--test", "BACKEND", "A back end to test; may be repeated (default for ONNX: onnxruntime)",
           [&](const auto& text) { options.tests.push_back(text); }, Count::repeated},
          {"--layers", "", "Show the error of every layer, and where it is made",
           [&](const auto&) { options.layers = true; }, Count::flag},
          {"--vary-shapes", "", "Also try other sizes on the dynamic axes",
           [&](const auto&) { options.vary_shapes = true; }, Count::flag},
          {"--quick", "", "Below fp32, judge by the outputs alone, which hide many faults",
           [&](const auto&) { options.quick = true; }, Count::flag},
          {"--memory", "SIZE", "Let the sides take turns to stay within this, as in 8G (default: what is free)",
           [&](const auto& text) { options.settings.memory_bytes = bytes_from(text, "--memory"); }},
      });
  add_criteria_arguments(arguments, options.criteria);
  add_input_arguments(arguments, options.inputs);
  arguments.push_back({"--preset", "NAME", "Prepare pictures or videos as that preset of eval does",
                       [&](const auto& text) { options.inputs.preset = text; }});
  add_sequence_arguments(arguments, options.sequence);
  add_text_model_arguments(arguments, options.settings);
  add_settings_arguments(arguments, options.settings);
}

}  // namespace twinrun::cli
