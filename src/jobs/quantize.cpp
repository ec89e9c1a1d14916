#include "twinrun/quantize.h"

#include <algorithm>
#include <span>

#include "core/fail.h"
#include "core/text.h"
#include "data/provenance.h"
#include "evaluation/dataset/plan.h"
#include "model/format.h"
#include "quantization/calibrator.h"
#include "quantization/quantizer.h"

namespace twinrun {
namespace {

void check_quantize_options(const QuantizeOptions& options, const std::vector<fs::path>& read_files) {
  if (options.precision && options.precision != Precision::int8 && options.precision != Precision::fp16)
    fail_input("--to is {}; it takes int8 or fp16", to_string(*options.precision));
  if (!options.method.empty() && std::ranges::count(calibration_method_names, options.method) == 0)
    fail_input("the method is '{}'; there are {}", options.method, quoted_list(calibration_method_names));
  if ((has_calibration_options(options) || options.calibration_samples) && !options.levels.statistics.empty())
    fail_input("--statistics has the ranges and the weights' bits already. Edit that file, or leave it out");
  if (options.percentile && !options.method.empty() &&
      calibration_method_named(options.method) != CalibrationMethod::percentile)
    fail_input("--percentile does nothing for the method {}. Leave one out", options.method);
  if (options.weight_bits && options.weight_bits != 7 && options.weight_bits != 8)
    fail_input("weights have 7 or 8 bits, not {}", *options.weight_bits);
  if (!options.tensorrt_release.empty() && options.tensorrt_cache.empty())
    fail_input("--tensorrt-release names the reader of a calibration cache. Give --tensorrt-cache too");
  std::vector<fs::path> written = {options.output, options.save_statistics, options.save_levels,
                                   options.tensorrt_cache};
  std::erase(written, fs::path());
  if (written.empty()) fail_input("nothing would be written. Name the new model with -o, or give --save-statistics");
  if (!options.output.empty() && !has_format(options.output, FormatKind::onnx))
    fail_input("-o is {}; the name of an ONNX model ends in .onnx", options.output.string());
  for (size_t i = 0; i < written.size(); ++i) {
    std::error_code absent;
    if (std::ranges::any_of(read_files, [&](const fs::path& file) { return fs::equivalent(file, written[i], absent); }))
      fail_input("{} is read, and would be written over. Choose another name", written[i].string());
    if (std::ranges::any_of(std::span(written).first(i), [&](const fs::path& file) {
          return fs::weakly_canonical(fs::absolute(file)) == fs::weakly_canonical(fs::absolute(written[i]));
        }))
      fail_input("{} is named for two outputs. Choose another name for one", written[i].string());
    check_writable(written[i]);
  }
}

}  // namespace

QuantizeResult quantize(const QuantizeOptions& options) {
  const Plan plan = make_plan(options.dataset);
  const ModelOnBackend original = open_float_model(plan.recipe, options);
  QuantizeResult result{.notes = plan.recipe.notes, .provenance = this_machine()};
  Quantizer quantizer(options, plan, original, result);

  std::vector<fs::path> read_files = original.files();
  read_files.insert(read_files.end(), plan.files.begin(), plan.files.end());
  read_files.insert(read_files.end(), {options.levels.statistics, options.levels.levels});
  result.provenance.files = hash_files(read_files);
  read_files.push_back(plan.recipe.data);
  check_quantize_options(options, read_files);
  for (const fs::path& file : original.onnx().files()) result.bytes_before += fs::file_size(file);
  std::ranges::copy(plan.dataset.notes, std::back_inserter(result.notes));

  quantizer.prepare_model();
  quantizer.score_float_model();
  quantizer.calibrate(result.provenance.files.front().sha256);
  quantizer.choose_precisions();
  if (result.verdict.value_or(Verdict::match) == Verdict::match) {
    quantizer.write_files();
    quantizer.measure_speed();
  }

  result.provenance.seed = options.settings.seed;
  result.provenance.settings = {{"data", plan.recipe.data},
                                {"method", options.method},
                                {"symmetric", is_symmetric(original, options.levels) ? "yes" : "no"}};
  return result;
}

}  // namespace twinrun
