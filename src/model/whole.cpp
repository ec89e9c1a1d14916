#include "model/whole.h"

#include <algorithm>

#include "core/fail.h"
#include "formats/openvino_ir.h"
#include "formats/safetensors.h"
#include "model/format.h"

namespace twinrun {
namespace {

// PyTorch saves a zip archive. That ends in a directory, after which only a comment may follow.
void require_whole_zip(const InputFile& file) {
  constexpr std::string_view start = "PK\3\4";
  constexpr std::string_view end = "PK\5\6";
  constexpr uint64_t longest_end = 22 + UINT16_MAX;
  if (file.read(0, start.size()) != start) return;
  const uint64_t tail = std::min(file.size(), longest_end);
  if (file.read(file.size() - tail, tail).rfind(end) == std::string::npos)
    fail_input("{} is cut short: its {} bytes are the start of a zip archive. Copy or save it again",
               file.path().string(), file.size());
}

}  // namespace

void refuse_lfs_pointer(const fs::path& path) {
  if (lfs_pointer(path)) read_file(path);  // Reading one fails, with advice.
}

void require_whole_weights(const fs::path& path) {
  const InputFile file(path);
  extension_of(path) == ".safetensors" ? require_whole_safetensors(file) : require_whole_zip(file);
}

void require_whole(const fs::path& model) {
  const std::vector<fs::path> files =
      has_format(model, FormatKind::onnx) ? std::vector<fs::path>() : model_files(model);
  if (has_format(model, FormatKind::openvino_ir)) {
    // An IR without weights has no file of them.
    if (const uint64_t bytes = read_ir_summary(model).weight_bytes; bytes > 0) InputFile(files.at(1)).require(0, bytes);
    return;
  }
  for (const fs::path& file : files) {
    if (has_format(model, FormatKind::pytorch) && extension_of(file) != ".json" && extension_of(file) != ".py") {
      require_whole_weights(file);
    } else {
      refuse_lfs_pointer(file);
    }
  }
}

}  // namespace twinrun
