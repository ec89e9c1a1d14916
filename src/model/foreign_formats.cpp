#include "model/foreign_formats.h"

#include <algorithm>

#include "core/fail.h"
#include "core/text.h"

namespace twinrun {
namespace {

struct ForeignFormat {
  const char* name;
  std::vector<std::string> endings;  // Of the name of the file or the folder, or of a file directly in it.
  const char* runner;                // What runs it.
  const char* pitfall;               // What would be taken for a fault.
};

const std::vector<ForeignFormat>& foreign_formats() {
  static const std::vector<ForeignFormat> table = {
      {"a Core ML model",
       {".mlpackage", ".mlmodel", ".mlmodelc"},
       "coremltools' MLModel.predict, which needs macOS",
       "An ML program computes in fp16 by default, so add --precision fp16 to steps 1 and 3."},
      {"a Rockchip model",
       {".rknn"},
       "RKNNLite.inference on the board",
       "It takes uint8 pictures with the channels last, and normalises them itself. To steps 1 and 3, add --precision "
       "int8 if it was "
       "quantized, and fp16 otherwise."},
      {"a Hailo model",
       {".hef"},
       "HailoRT's InferVStreams on the device, with float32 outputs",
       "It has the channels last, and often ends before the original does. To steps 1 and 3, add --precision int8."},
      {"a Qualcomm model",
       {".dlc"},
       "snpe-net-run or qnn-net-run",
       "It usually has the channels last. To steps 1 and 3, add --precision int8 if it was quantized, and fp16 on the "
       "GPU or the NPU."},
      {"a TensorFlow SavedModel",
       {"saved_model.pb", "saved_model.pbtxt"},
       "tf.saved_model.load(...).signatures['serving_default']",
       "If it came from Keras, give the .keras file, which twinrun runs itself; or name a .tflite file in the "
       "folder."}};
  return table;
}

}  // namespace

void refuse_foreign_format(const fs::path& model) {
  const fs::path path = model.has_filename() ? model : model.parent_path();
  std::vector<std::string> names = {lowercase(path.filename())};
  std::error_code no_folder;
  for (const auto& entry : fs::directory_iterator(path, no_folder)) names.push_back(lowercase(entry.path().filename()));
  for (const ForeignFormat& format : foreign_formats()) {
    const auto is_its_ending = [&](const std::string& ending) {
      return std::ranges::any_of(names, [&](const std::string& name) { return name.ends_with(ending); });
    };
    if (std::ranges::none_of(format.endings, is_its_ending)) continue;
    fail_input(
        "{} is or holds {}, which twinrun does not run. Bring its results in:\n"
        "  1. twinrun run ORIGINAL --inputs samples/ --save reference\n"
        "  2. Run the same samples with {}, and keep each one's outputs in results/, as an .npz file or a folder of "
        ".raw files\n"
        "  3. twinrun diff reference results/\n"
        "{} Where it runs on this machine, name a back end for it with --test, or give twinrun.compare() in Python a "
        "function that calls it.",
        model.string(), format.name, format.runner, format.pitfall);
  }
}

}  // namespace twinrun
