#include "checks/shipped.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "checks/shipped/chat_template.h"
#include "checks/shipped/network_settings.h"
#include "checks/shipped/settings.h"
#include "checks/shipped/tokenizer.h"
#include "core/text.h"
#include "sequence/prompts.h"
#include "sequence/shipped_files.h"

namespace twinrun {
namespace {

struct ShippedRow {
  ShippedPart part;
  CheckKind check;
  const char* name;  // In a sentence. Null if nothing rests on the reference's where the test side has none.
};

constexpr std::array shipped_rows = {ShippedRow{ShippedPart::config, CheckKind::config, nullptr},
                                     ShippedRow{ShippedPart::tokenizer, CheckKind::tokenizer, "tokenizer"},
                                     ShippedRow{ShippedPart::chat_template, CheckKind::chat_template, "chat template"},
                                     ShippedRow{ShippedPart::stop_tokens, CheckKind::stop_tokens, "stop tokens"},
                                     ShippedRow{ShippedPart::pooling, CheckKind::pooling, "pooling"},
                                     ShippedRow{ShippedPart::processor, CheckKind::processor, "processor"},
                                     ShippedRow{ShippedPart::labels, CheckKind::labels, nullptr}};

// The folders that the reference and the test side take the part from.
std::array<std::optional<fs::path>, 2> folders_of(ShippedPart part, const ModelOnBackend& reference,
                                                  const ModelOnBackend& test) {
  // An encoder's configuration names an end token too, at which nothing stops.
  if (part == ShippedPart::stop_tokens && !read_model_config(reference.place()).generates) return {};
  // An export has its settings built into its graph, whatever lies beside it.
  if (part == ShippedPart::config && !test.held) return {};
  const auto ours = folder_of(part, reference.place());
  return {ours, ours ? folder_of(part, test.place()) : std::nullopt};
}

// The user's prompts, which the tokenizers and the templates are tried on too.
struct OwnPrompts {
  std::vector<std::string> texts;
  std::vector<Json> chats;
};

OwnPrompts own_prompts(const CompareOptions& options) {
  OwnPrompts own;
  if (options.sequence.prompts.empty()) return own;
  for (const PromptSource& source : read_prompts(options.sequence.prompts)) {
    if (!source.text.empty()) own.texts.push_back(source.text);
    if (source.chat.empty()) continue;
    for (const Json& message : own.chats.emplace_back(Json::parse(source.chat)).value("messages", Json())) {
      if (message.value("content", Json()).is_string()) own.texts.push_back(message.at("content"));
    }
  }
  return own;
}

// A recogniser of speech does, without generating.
bool answers_in_tokens(const fs::path& folder) {
  const ModelConfig config = read_model_config(folder);
  return config.generates || !config.names_its_class || config.json.find("ForCTC\"") != std::string::npos;
}

ShippedFinding compare_part(ShippedPart part, ShippedPair& pair, ComparisonRun& run, Pass& pass,
                            const CompareOptions& options) {
  switch (part) {
    case ShippedPart::config:
      return compare_network_settings(pair, [&] { return pass.single_passes(run.most_precise_run()); });
    case ShippedPart::tokenizer:
      return compare_tokenizers(pair, own_prompts(options).texts, answers_in_tokens(pair.folder(0)));
    case ShippedPart::chat_template: return compare_chat_templates(pair, own_prompts(options).chats);
    case ShippedPart::stop_tokens: return compare_stop_tokens(pair);
    case ShippedPart::pooling: return compare_pooling(pair);
    case ShippedPart::processor: return compare_processors(pair);
    default: return compare_labels(pair);
  }
}

std::string reason_to_pass(const ShippedFinding& found) {
  if (!found.coverage.empty()) return found.coverage;
  return found.notes.empty() ? "The two sides' files differ, and do the same."
                             : "The two sides' files differ in nothing but what a note says.";
}

}  // namespace

std::vector<CheckKind> shipped_checks(const ModelOnBackend& reference, const ModelOnBackend& test) {
  std::vector<CheckKind> checks;
  for (const ShippedRow& row : shipped_rows) {
    const auto [ours, theirs] = folders_of(row.part, reference, test);
    if (ours && theirs && !have_same_files(row.part, *ours, *theirs)) checks.push_back(row.check);
  }
  return checks;
}

ShippedChecks::ShippedChecks(ComparisonRun& run, Pass& pass, const CompareOptions& options) : run_(run) {
  const std::array sides = {run.check_runs.front().reference->side(), run.check_runs.front().test->side()};
  for (const ShippedRow& row : shipped_rows) {
    const auto [ours, theirs] = folders_of(row.part, sides[0], sides[1]);
    if (ours && !theirs && row.name != nullptr) lacking_.emplace_back(row.name);
    if (!ours || !theirs || !run.plan.is_open(row.check)) continue;
    const std::array folders = {*ours, *theirs};
    ShippedPair* pair = pair_of_[row.check] =
        &pairs_.try_emplace(folders, folders, sides, options.settings).first->second;
    findings_[row.check] = std::async(std::launch::deferred, [&, pair, part = row.part] {
      pair->borrow(pass.codec_of(pair->folder(0)));
      return compare_part(part, *pair, run, pass, options);
    });
  }
  work_ = std::async(std::launch::async, [this] {
    for (const auto& [check, finding] : findings_) {
      if (check != CheckKind::config) finding.wait();
    }
  });
}

void ShippedChecks::settle() {
  work_.get();
  for (const auto& [check, finding] : findings_) {
    run_.plan.settle(check, [&]() -> CheckOutcome {
      const ShippedFinding& found = finding.get();
      for (const std::string& note : found.notes) run_.add_note(note);
      if (!found.cause && !found.doubt.empty()) return Unanswered{found.doubt, pair_of_.at(check)->advice("")};
      if (!found.cause) return Passed{{.reason = reason_to_pass(found)}, found.has_compared};
      run_.shipped_causes.push_back(*found.cause);
      return Failed{{.reason = fmt::format("what ships beside the weights, by the check {}", to_string(check))}};
    });
  }
  if (!lacking_.empty())
    run_.scope_addition = fmt::format(
        " The test side brings no {}, so the reference's stood in, and what you ship for that is not checked.",
        join(lacking_, " and no "));
}

}  // namespace twinrun
