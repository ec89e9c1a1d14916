#include "sequence/shipped_files.h"

#include <algorithm>
#include <array>

#include "core/text.h"
#include "core/text_file.h"
#include "formats/digest.h"
#include "model/folder.h"

namespace twinrun {
namespace {

// A file that shows that a part is there, if it has the key. With no key, any such file does.
struct PartSign {
  ShippedPart part;
  const char* file;
  const char* key = nullptr;
};

constexpr std::array part_signs = {PartSign{ShippedPart::tokenizer, "tokenizer.json"},
                                   PartSign{ShippedPart::tokenizer, "tokenizer.model"},
                                   PartSign{ShippedPart::tokenizer, "spiece.model"},
                                   PartSign{ShippedPart::tokenizer, "sentencepiece.bpe.model"},
                                   PartSign{ShippedPart::tokenizer, "vocab.json"},
                                   PartSign{ShippedPart::tokenizer, "vocab.txt"},
                                   PartSign{ShippedPart::chat_template, "chat_template.jinja"},
                                   PartSign{ShippedPart::chat_template, "tokenizer_config.json", "\"chat_template\""},
                                   PartSign{ShippedPart::stop_tokens, "genai_config.json"},
                                   PartSign{ShippedPart::stop_tokens, "generation_config.json"},
                                   PartSign{ShippedPart::stop_tokens, "config.json", "\"eos_token_id\""},
                                   PartSign{ShippedPart::pooling, "modules.json"},
                                   PartSign{ShippedPart::pooling, "1_Pooling/config.json"},
                                   PartSign{ShippedPart::processor, "preprocessor_config.json"},
                                   PartSign{ShippedPart::labels, "config.json", "\"id2label\""},
                                   PartSign{ShippedPart::config, "config.json"}};

// sentence-transformers keeps each module in a folder such as 2_Dense.
std::vector<fs::path> module_files(const fs::path& folder) {
  std::vector<fs::path> files = {"config_sentence_transformers.json", "sentence_bert_config.json"};
  for (const auto& module : fs::directory_iterator(folder)) {
    const std::string name = module.path().filename();
    if (!module.is_directory() || name.front() < '1' || name.front() > '9' || name.find('_') == name.npos) continue;
    for (const auto& file : fs::directory_iterator(module)) files.push_back(name / file.path().filename());
  }
  return files;
}

}  // namespace

std::optional<fs::path> folder_of(ShippedPart part, const fs::path& model) {
  for (const PartSign& sign : part_signs) {
    const auto folder = sign.part == part ? folder_with(model, sign.file) : std::nullopt;
    if (folder && (sign.key == nullptr || read_text(*folder / sign.file).find(sign.key) != std::string::npos))
      return fs::absolute(*folder);
  }
  return std::nullopt;
}

std::vector<fs::path> files_of(ShippedPart part, const fs::path& folder) {
  std::vector<fs::path> files = part == ShippedPart::pooling ? module_files(folder) : std::vector<fs::path>();
  // A template prints the tokenizer's special tokens.
  const bool has_tokens = part == ShippedPart::tokenizer || part == ShippedPart::chat_template;
  if (has_tokens) files = {"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "merges.txt"};
  for (const PartSign& sign : part_signs) {
    if (sign.part == part) files.emplace_back(sign.file);
  }
  std::erase_if(files, [&](const fs::path& file) { return !fs::is_regular_file(folder / file); });
  std::ranges::sort(files);
  files.erase(std::unique(files.begin(), files.end()), files.end());
  return files;
}

bool have_same_files(ShippedPart part, const fs::path& a, const fs::path& b) {
  const std::vector<fs::path> files = files_of(part, a);
  return fs::equivalent(a, b) || (files == files_of(part, b) && std::ranges::all_of(files, [&](const fs::path& file) {
                                    return sha256(a / file) == sha256(b / file);
                                  }));
}

std::vector<fs::path> shipped_files(const fs::path& model) {
  std::vector<fs::path> all;
  for (const PartSign& sign : part_signs) {
    const auto folder = folder_with(model, sign.file);
    for (const fs::path& file : folder ? files_of(sign.part, *folder) : std::vector<fs::path>()) {
      if (std::ranges::count(all, *folder / file) == 0) all.push_back(*folder / file);
    }
  }
  return all;
}

}  // namespace twinrun
