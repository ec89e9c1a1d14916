#include "evaluation/input_dump.h"

#include <algorithm>

#include "core/fail.h"
#include "core/text.h"
#include "formats/npy.h"
#include "metrics/statistics.h"

namespace twinrun {

InputDump::InputDump(const fs::path& folder, std::vector<std::string> backends)
    : folder_(folder),
      staged_(folder, "inputs.txt", "--dump-inputs"),
      backends_(std::move(backends)),
      runs_(backends_.size()),
      lines_(backends_.size()) {
  for (const auto& entry : fs::exists(folder) ? fs::directory_iterator(folder) : fs::directory_iterator()) {
    if (!parse_integer(entry.path().filename().native())) continue;
    const auto is_dump = [](const auto& file) {
      return file.path().extension() == ".npz" && parse_integer(file.path().stem().native());
    };
    if (!entry.is_directory() || !std::ranges::all_of(fs::directory_iterator(entry), is_dump))
      fail_input("--dump-inputs would replace {}, which holds other files. Name a new or empty folder",
                 entry.path().string());
  }
  for (size_t backend = 0; backend < backends_.size(); ++backend)
    fs::create_directories(staged_.path() / std::to_string(backend));
}

void InputDump::add(size_t backend, const Tensors& inputs) {
  write_npz(staged_.path() / std::to_string(backend) / fmt::format("{:04}.npz", runs_[backend]), inputs);
  if (runs_[backend]++ > 0) return;
  std::vector<std::string> parts;
  for (const auto& [name, tensor] : inputs) {
    const Statistics own = statistics(tensor, tensor);
    parts.push_back(
        fmt::format("'{}' {} from {:.4g} to {:.4g}", name, type_text(tensor), own.reference_min, own.reference_max));
  }
  lines_[backend] = fmt::format("{} gets {}. Its first runs are in {}.", backends_[backend], join(parts, ", "),
                                (folder_ / std::to_string(backend)).string());
}

std::vector<std::string> InputDump::publish() {
  std::erase(lines_, "");
  write_file(staged_.path() / "inputs.txt", join(lines_, "\n") + "\n");
  staged_.publish([](const std::string& name) { return name == "inputs.txt" || parse_integer(name); });
  return lines_;
}

}  // namespace twinrun
