// Describes the result of the cache command as a Document.
#include <filesystem>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "describe/common_json.h"
#include "twinrun/cache_result.h"

namespace twinrun {

Document describe(const CacheResult& result) {
  Table table{.columns = {"kind", "size", "last used", "state", "source"}};
  Json json = {
      {"action", result.action}, {"folder", result.folder}, {"items", Json::array()}, {"failures", Json::array()}};
  Document document{.job = "cache", .verdict = result.verdict, .provenance = result.provenance};
  std::map<bool, std::pair<size_t, uint64_t>> by_removal;
  for (const auto& [kind, path, source, sha256, bytes, unused_days, state] : result.items) {
    const std::string name = source.empty() ? std::filesystem::path(path).filename().string() : source;
    auto& [count, total] = by_removal[state == "removed" || state == "damaged"];
    ++count, total += bytes;
    if (result.action != "prune" || !state.empty())
      table.rows.push_back({kind, bytes_text(bytes),
                            unused_days < 1 ? "today" : counted(static_cast<size_t>(unused_days), "day") + " ago",
                            state, name});
    json["items"].push_back({{"kind", kind},
                             {"path", path},
                             {"source", source},
                             {"sha256", sha256},
                             {"bytes", bytes},
                             {"unused_days", unused_days},
                             {"state", state}});
    document.cases.push_back({"cache", name, state == "damaged" ? Verdict::mismatch : Verdict::match, state});
  }
  const auto amount = [&](bool removed) {
    return fmt::format("{} ({})", counted(by_removal[removed].first, "item"), bytes_text(by_removal[removed].second));
  };
  Section& section = document.sections.emplace_back(result.verdict);
  section.title =
      result.action == "fetch" ? amount(false) + " ready" : fmt::format("{} holds {}", result.folder, amount(false));
  if (by_removal[true].first > 0)
    section.title += fmt::format("; {} {}removed", amount(true), result.action == "verify" ? "damaged and " : "");
  if (!table.rows.empty()) section.tables = {table};
  for (const Failure& failure : result.failures) {
    section.facts.push_back({"Error", failure.message});
    json["failures"].push_back(json_of(failure));
    document.cases.push_back({"cache", first_line(failure.message, 200), Verdict::error, failure.message});
  }
  document.fields = dump_json(json);
  return document;
}

}  // namespace twinrun
