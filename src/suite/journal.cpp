#include "suite/journal.h"

#include <nlohmann/json.hpp>
#include <unistd.h>

#include "core/fail.h"
#include "core/text.h"
#include "data/shard.h"
#include "describe/suite_json.h"
#include "formats/digest.h"
#include "store/cache.h"
#include "store/upkeep.h"
#include "suite/expectations.h"

namespace twinrun {
namespace {

constexpr int journal_format_version = 1;

}  // namespace

Journal::Journal(const SuiteOptions& options, const std::string& identity) {
  const bool is_asked_for = !options.out.empty() || options.resume || options.locate || options.fix;
  try {
    const fs::path folder = options.out.empty() ? store::runs_folder(store::cache_root(options.settings.cache_folder)) /
                                                      sha256_of_text(identity)
                                                : folder_of(options.shard, options.out);
    if (!open(folder))
      fail_input("another twinrun is writing to {}. Wait for it, or name another folder with --out", folder.string());
  } catch (const std::runtime_error&) {
    if (is_asked_for) throw;
    open(scratch_.emplace().path());
  }
  const fs::path path = folder_ / store::journal_name;
  if (const std::string text = first_line(read_file(path), 100); !text.empty() && !text.starts_with(R"({"version":)"))
    fail_input("{} is no journal of twinrun's, and would be written over. Name another folder with --out",
               path.string());
  if (options.resume) read();
  if (!earlier_.empty()) return;
  if (ftruncate(file_.get(), 0) != 0) fail_write(path);
  OutputFile(file_.get(), path).write(dump_json({{"version", journal_format_version}}));
}

bool Journal::open(const fs::path& folder) {
  fs::create_directories(folder_ = folder);
  auto file = try_lock(folder / store::journal_name);
  if (file) file_ = std::move(*file);
  return file.has_value();
}

void Journal::read() {
  for (const std::string& line : split(read_file(folder_ / store::journal_name), "\n")) {
    // A killed run may leave half a line. That line does not parse, so its case runs again.
    const Json entry = Json::parse(line, nullptr, false);
    if (entry.contains("version") && entry["version"] != journal_format_version)
      fail_input("{} is from a later twinrun. Leave out --resume", (folder_ / store::journal_name).string());
    if (entry.contains("stamp")) earlier_[entry["stamp"]] = case_from_json(entry.at("case"));
  }
}

std::optional<SuiteCase> Journal::find_finished(const std::string& stamp) const {
  const auto found = earlier_.find(stamp);
  // A case whose worker was killed runs again, because the signal may be the one that interrupted the whole run.
  if (stamp.empty() || found == earlier_.end() || is_environment_failure(found->second.ending) ||
      found->second.message.find("was killed") != std::string::npos ||
      found->second.message.find("(Terminated)") != std::string::npos)
    return std::nullopt;
  return found->second;
}

void Journal::add(const std::string& stamp, const SuiteCase& tested) {
  const std::string line = "\n" + dump_json({{"stamp", stamp}, {"case", json_of(tested)}});
  const std::scoped_lock lock(mutex_);
  OutputFile(file_.get(), folder_ / store::journal_name).write(line);
}

}  // namespace twinrun
