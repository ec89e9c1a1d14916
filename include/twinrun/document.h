// A job's result as sections, tables and facts. Every renderer takes this form, so each job gets every output format.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "twinrun/result.h"

namespace twinrun {

inline constexpr int schema_version = 1;

struct Table {
  std::string title;
  std::vector<std::string> columns;
  std::vector<std::vector<std::string>> rows;
  // Empty, or for each row the text that the HTML report shows when the row is expanded.
  std::vector<std::string> details;
  bool leads = false;  // The HTML report shows it before the figures.
};

struct Fact {
  std::string label;
  std::string text;
};

struct Section {
  std::optional<Verdict> verdict;
  std::string title;
  std::vector<Table> tables;
  std::vector<Fact> facts;
  std::vector<Figure> figures;
  std::vector<Table> page_tables;  // If there are any, the HTML report shows these longer tables instead of `tables`.
};

// What a CI system counts as one test.
struct Case {
  std::string group;
  std::string name;
  Verdict verdict = Verdict::match;
  std::string message;
  bool skipped = false;
  double seconds = 0;
};

struct Document {
  std::string job;
  std::optional<Verdict> verdict;  // Absent for jobs that judge nothing.
  std::vector<Section> sections;
  std::vector<Case> cases;
  std::optional<Failure> error;
  Provenance provenance;
  std::string fields = "{}";  // The job's own JSON object.
  std::string summary;        // The answer in one sentence; the worst section's title if it is empty.
};

Document describe(const CompareResult& result);
Document describe(const RunResult& result);
Document describe(const InspectResult& result);
Document describe(const BackendsResult& result);
Document describe(const std::string& job, const Failure& failure);

// Returns 0 for a match, 1 for a mismatch, 2 for bad usage or input, and 3 for no answer.
int exit_status(const Document& document);

}  // namespace twinrun
