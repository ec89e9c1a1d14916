#include "runtime/release.h"

#include "core/environment.h"

namespace twinrun {

std::optional<fs::path> Release::library(const BuiltIn& built_in) const {
  const LibraryPlace& place = built_in.place;
  return place.stem.empty() ? std::nullopt : library_in(folder / place.package / place.folder, place.stem);
}

// A compiled file that appeared in the folder would make it count as damaged.
std::vector<std::string> Release::python_command() const {
  const auto others = from_environment("PYTHONPATH");
  return {"env", "PYTHONDONTWRITEBYTECODE=1", "PYTHONPATH=" + folder.string() + (others ? ":" + *others : ""), python};
}

}  // namespace twinrun
