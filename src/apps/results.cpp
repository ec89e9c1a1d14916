#include "apps/results.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "core/fail.h"
#include "core/json.h"
#include "core/text.h"
#include "core/text_file.h"
#include "formats/npy.h"

namespace twinrun {
namespace {

std::vector<fs::path> result_files(const WatchedRun& run) {
  if (!fs::is_directory(run.folder / "output")) return {run.folder / "printed.txt"};
  std::vector<fs::path> files;
  for (const auto& entry : fs::recursive_directory_iterator(run.folder / "output")) {
    if (entry.is_regular_file() && !entry.is_symlink()) files.push_back(entry.path());
  }
  if (files.empty())
    fail_runtime("a program wrote nothing to {{output}}{}. It must write that file, or files in that folder",
                 run.input.empty() ? "" : " for " + run.input);
  std::ranges::sort(files, natural_less, [](const fs::path& file) -> std::string_view { return file.native(); });
  return files;
}

void add_file(SampleResult& result, const fs::path& file) {
  const InputFile opened(file, true);
  if (opened.read(0, std::min<size_t>(opened.size(), 6)) == "\x93NUMPY")
    return result.arrays.push_back({"", read_npy(file)});
  if (const std::string start = opened.read(0, std::min<size_t>(opened.size(), 4));
      start == "\x89PNG" || start.starts_with("\xff\xd8"))
    fail_input(
        "a program's result is a picture. Have it print numbers or words, or write them or a .npy file to {{output}}");
  const std::string text = read_text(file);
  result.text += text + (text.empty() || text.ends_with('\n') ? "" : "\n");
  if (extension_of(file) == ".json") result.coco = file;
}

// Takes the path that ends in that name out of the line. Returns whether it was there.
bool take_name(std::string& line, const std::string& name) {
  const auto is_in_name = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '-';
  };
  for (size_t at = 0; (at = line.find(name, at)) != line.npos; ++at) {
    size_t end = at + name.size();
    if ((at > 0 && is_in_name(line[at - 1])) || (end < line.size() && is_in_name(line[end]))) continue;
    const size_t start = at == 0 ? 0 : line.find_last_of(" \t\"'(,", at - 1) + 1;
    end = std::min(line.find_first_not_of("\"':,;", end), line.size());
    line.erase(start, end - start);
    return true;
  }
  return false;
}

// Programs print the names of their inputs, which are no result, and which they may have been given in other ways.
std::string without_name(const std::string& text, const WatchedRun& run) {
  std::vector<std::string> lines = split(text, "\n");
  for (std::string& line : lines) {
    if (!take_name(line, run.seen)) take_name(line, run.input);
  }
  return join(lines, "\n");
}

// Each line belongs to the input that was named last. What comes before the first name is no result.
ProgramResults split_by_names(const std::string& text, const ProgramInputs& inputs) {
  ProgramResults results;
  SampleResult* current = nullptr;
  // JSON may hold all inputs on one line. Its numbers are written again, which may drop their last zeros.
  const bool is_one_json_line = trimmed(text).find('\n') == std::string::npos && Json::accept(text);
  for (std::string& line : split(is_one_json_line ? dump_json(parse_json(text, "the result"), 1) : text, "\n")) {
    for (const fs::path& file :
         line.find_first_not_of("0123456789+-.eE ,\t") == line.npos ? std::span<const fs::path>() : inputs.files) {
      if (!take_name(line, file.string()) && !take_name(line, file.filename())) continue;
      current = &results[file.filename()];
      break;
    }
    if (current != nullptr) current->text += line + "\n";
  }
  return results;
}

const fs::path* input_of(const fs::path& file, const ProgramInputs& inputs) {
  const auto found = std::ranges::find_if(inputs.files, [&](const fs::path& input) {
    return input.stem() == file.stem() || input.filename() == file.stem();
  });
  return found == inputs.files.end() ? nullptr : &*found;
}

}  // namespace

ProgramResults results_of(const Watched& watched, const ProgramInputs& inputs, bool names_frames) {
  ProgramResults results;
  for (const WatchedRun& run : watched.runs) {
    const std::vector<fs::path> files = result_files(run);
    const bool are_named =
        run.input.empty() && fs::is_directory(run.folder / "output/result") &&
        std::ranges::all_of(files, [&](const fs::path& file) { return input_of(file, inputs) != nullptr; });
    for (const fs::path& file : files)
      add_file(results[are_named ? input_of(file, inputs)->filename().string() : run.input], file);
    if (!run.input.empty() && !names_frames) results[run.input].text = without_name(results[run.input].text, run);
  }
  if (results.contains("") && !names_frames && results[""].arrays.empty() && results[""].coco.empty()) {
    if (ProgramResults named = split_by_names(results[""].text, inputs); !named.empty()) results = std::move(named);
  }
  // A program may say nothing of an input in which it finds nothing.
  for (const fs::path& file : results.contains("") ? std::span<const fs::path>() : inputs.files)
    results[file.filename()];
  if (inputs.files.size() == 1 && results.contains("")) return {{inputs.files.front().filename(), results[""]}};
  return results;
}

ProgramResults joined(const ProgramResults& results, const ProgramInputs& inputs) {
  if (results.contains("")) return results;
  SampleResult all;
  for (const fs::path& file : inputs.files) {
    const SampleResult& each = results.at(file.filename());
    all.text += each.text;
    all.arrays.insert(all.arrays.end(), each.arrays.begin(), each.arrays.end());
  }
  return {{"", all}};
}

}  // namespace twinrun
