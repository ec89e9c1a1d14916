#include "twinrun/quantize.h"

#include "cli/arguments.h"

namespace twinrun::cli {

void add_level_arguments(Arguments& arguments, LevelFiles& files) {
  arguments.insert(
      arguments.end(),
      {
          {"--statistics", "FILE", "The ranges for int8, as --save-statistics of quantize writes them",
           [&](const auto& text) { files.statistics = text; }},
          {"--levels", "FILE", "The precision of single layers: int8, fp16 or fp32",
           [&](const auto& text) { files.levels = text; }},
          {"--symmetric", "", "int8 as TensorRT takes it", [&](const auto&) { files.symmetric = true; }, Count::flag},
      });
}

Command quantize_command() {
  const auto options = std::make_shared<QuantizeOptions>();
  Command command{.name = "quantize",
                  .summary = "An ONNX model in int8 or fp16, as far as its accuracy allows",
                  .examples =
                      "  twinrun quantize net.onnx --data val/ --preset imagenet --max-drop 0.01 -o int8.onnx\n"
                      "  twinrun quantize detector.yaml --to fp16 -o fp16.onnx"};
  add_dataset_arguments(command.arguments, options->dataset);
  command.arguments.insert(
      command.arguments.end(),
      {
          {"-o,--output", "OUT.onnx", "The new model", [options](const auto& text) { options->output = text; }},
          {"--to", "P", "int8 (default) or fp16",
           [options](const auto& text) { options->precision = precision_from(text, "--to"); }},
          {"--on", "BACKEND", "Where accuracy and speed are measured (default: onnxruntime)",
           [options](const auto& text) { options->backend = text; }},
          {"--method", "NAME", "Ranges by minmax, percentile, mse or entropy (default: the least harmful)",
           [options](const auto& text) { options->method = text; }},
          {"--percentile", "X", "For that method (default: 99.99)",
           [options](const auto& text) { options->percentile = number_from(text, "--percentile", 50, 100); }},
          {"--weight-bits", "N", "7 or 8; CPUs without VNNI overflow on 8 (default: the less harmful here)",
           [options](const auto& text) {
             options->weight_bits = static_cast<int>(integer_from(text, "--weight-bits", 7, 8));
           }},
          {"--calibration-samples", "N", "How many samples set the ranges (default: 300)",
           [options](const auto& text) {
             options->calibration_samples = count_from(text, "--calibration-samples", 1);
           }},
          {"--save-statistics", "FILE", "Write the ranges, to edit and to pass back",
           [options](const auto& text) { options->save_statistics = text; }},
          {"--save-levels", "FILE", "Write the level of each layer, likewise",
           [options](const auto& text) { options->save_levels = text; }},
          {"--tensorrt-cache", "FILE", "Write the ranges as a calibration cache of TensorRT 8 or 10",
           [options](const auto& text) { options->tensorrt_cache = text; }},
          {"--tensorrt-release", "X.Y.Z", "The release that is to read it (default: that of --on tensorrt)",
           [options](const auto& text) { options->tensorrt_release = text; }},
      });
  add_level_arguments(command.arguments, options->levels);
  add_contrast_arguments(command.arguments, options->contrast);
  add_text_model_arguments(command.arguments, options->settings);
  add_settings_arguments(command.arguments, options->settings);
  command.run = [options](const Progress& progress) {
    options->settings.progress = progress;
    return describe(quantize(*options));
  };
  return command;
}

}  // namespace twinrun::cli
