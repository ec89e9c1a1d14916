#include "data/provenance.h"

#include <algorithm>
#include <array>
#include <ctime>
#include <fstream>

#include <fmt/format.h>
#include <sys/utsname.h>

#include "core/text.h"
#include "formats/digest.h"

namespace twinrun {
namespace {

// The CPU's name, with the features that decide which kernels and precisions a runtime picks.
std::string cpu_text() {
  std::ifstream info("/proc/cpuinfo");
  std::string name = "unknown";
  std::vector<std::string> features;
  for (std::string line; std::getline(info, line) && !line.empty();) {
    if (line.starts_with("model name")) name = line.substr(std::min(line.find(':') + 2, line.size()));
    if (!line.starts_with("flags") && !line.starts_with("Features")) continue;
    for (const char* feature :
         {"avx2", "avx512f", "avx_vnni", "avx512_vnni", "avx512_bf16", "avx512_fp16", "amx_bf16", "asimdhp", "sve"}) {
      if ((line + " ").find(fmt::format(" {} ", feature)) != line.npos) features.emplace_back(feature);
    }
  }
  return features.empty() ? name : fmt::format("{} ({})", name, join(features, " "));
}

void note_tolerance(Provenance& provenance, const std::string& suffix, const Tolerance& tolerance) {
  for (const auto& [key, value] :
       {std::pair{"atol", tolerance.atol}, {"rtol", tolerance.rtol}, {"min_cosine", tolerance.min_cosine}}) {
    if (value) provenance.settings[key + suffix] = fmt::format("{}", *value);
  }
}

}  // namespace

Provenance this_machine() {
  const std::time_t now = std::time(nullptr);
  std::tm utc{};
  std::array<char, 32> created{};
  std::strftime(created.data(), created.size(), "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&now, &utc));
  utsname system{};
  uname(&system);
  return {.version = TWINRUN_VERSION,
          .created = created.data(),
          .system = fmt::format("{} {} {}", system.sysname, system.release, system.machine),
          .cpu = cpu_text()};
}

std::vector<FileHash> hash_files(const std::vector<fs::path>& files) {
  std::vector<FileHash> hashes;
  for (const fs::path& file : files) {
    if (fs::is_regular_file(file) && std::ranges::count(hashes, file.string(), &FileHash::path) == 0)
      hashes.push_back({file, sha256(file)});
  }
  return hashes;
}

void note_criteria(Provenance& provenance, const Criteria& criteria) {
  if (criteria.precision) provenance.settings["precision"] = to_string(*criteria.precision);
  note_tolerance(provenance, "", criteria.tolerance);
  for (const auto& [output, tolerance] : criteria.output_tolerances)
    note_tolerance(provenance, ":" + output, tolerance);
  for (const auto& [reference, test] : criteria.output_map) provenance.settings["map:" + reference] = test;
  if (!criteria.box_outputs.boxes.empty()) provenance.settings["boxes"] = criteria.box_outputs.boxes;
  if (!criteria.ignored_outputs.empty()) provenance.settings["ignored_outputs"] = join(criteria.ignored_outputs, ", ");
}

}  // namespace twinrun
