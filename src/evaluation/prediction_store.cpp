#include "evaluation/prediction_store.h"

#include <algorithm>

#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <sys/file.h>

#include "core/fail.h"
#include "core/json.h"
#include "core/text.h"
#include "core/text_file.h"
#include "formats/npy.h"

namespace twinrun {
namespace {

constexpr int predictions_format_version = 1;
constexpr const char* manifest_name = "predictions.json";
constexpr const char* warnings_name = "remarks.jsonl";

}  // namespace

PredictionStore::PredictionStore(fs::path folder, const Dataset& dataset, std::vector<std::string> backends,
                                 std::string fingerprint)
    : folder_(std::move(folder)),
      dataset_(dataset),
      backends_(std::move(backends)),
      fingerprint_(std::move(fingerprint)) {
  fs::create_directories(folder_);
  lock_ = Descriptor(open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    fail_input("another twinrun is writing to {}. Wait for it, or name another folder", folder_.string());
  resumes_ = can_resume();
  if (resumes_) read_warnings();
}

void PredictionStore::finish() {
  // A shard may have had no sample.
  if (!resumes_ && !warnings_file_.is_open()) begin();
  write_manifest(true);
}

void PredictionStore::begin() {
  for (size_t backend = 0; backend < old_backends_; ++backend) {
    const fs::path files = folder_ / std::to_string(backend);
    if (!fs::is_directory(files)) continue;
    for (const fs::path& file : files_in(files, {".npy"})) {
      if (file.filename().native().find_first_not_of("0123456789") >= 6) fs::remove(file);
    }
    std::error_code kept_if_not_empty;
    fs::remove(files, kept_if_not_empty);
  }
  write_manifest(false);
  for (size_t backend = 0; backend < backends_.size(); ++backend)
    fs::create_directory(folder_ / std::to_string(backend));
  warnings_file_ = Descriptor(
      open((folder_ / warnings_name).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | (resumes_ ? O_APPEND : O_TRUNC), 0666));
  if (!warnings_file_.is_open()) fail_write(folder_ / warnings_name);
}

bool PredictionStore::can_resume() {
  const fs::path path = folder_ / manifest_name;
  if (!fs::exists(path)) {
    if (!fs::is_empty(folder_))
      fail_input("--out {} holds other files. Name a new or an empty folder", folder_.string());
    return false;
  }
  const Json old = parse_json(read_text(path), path.string());
  if (!old.is_object() || old.value("version", Json()) != predictions_format_version ||
      !old.value("backends", Json()).is_array())
    fail_input("{} is not version {} of twinrun's predictions. Name another folder", path.string(),
               predictions_format_version);
  if (old.value("finished", Json()) != true && !fingerprint_.empty() && old.value("fingerprint", Json()) != Json("")) {
    if (old.value("fingerprint", Json()) == fingerprint_) return true;
    if (fs::exists(folder_ / "0") && !fs::is_empty(folder_ / "0"))
      fail_input(
          "{} holds an unfinished run, and the model, a back end, the configuration or a file of the data has changed "
          "since. Undo that to finish the run, or delete the folder, or name another",
          folder_.string());
  }
  old_backends_ = old["backends"].size();
  return false;
}

void PredictionStore::read_warnings() {
  if (!fs::exists(folder_ / warnings_name)) return;
  for (const Line& line : read_lines(folder_ / warnings_name)) {
    // A line that was cut short belongs to a sample that was not saved.
    const Json entry = Json::parse(line.text, nullptr, false);
    if (entry.is_array() && entry.size() == 3 && entry[0].is_number_unsigned() && entry[1].is_number_unsigned() &&
        entry[2].is_string())
      warnings_[{entry[0], entry[1]}].insert(entry[2].get<std::string>());
  }
}

void PredictionStore::write_manifest(bool finished) const {
  const Json manifest = {{"version", predictions_format_version},
                         {"finished", finished},
                         {"fingerprint", fingerprint_},
                         {"task", task_names[static_cast<size_t>(dataset_.task)]},
                         {"backends", backends_}};
  write_file(folder_ / manifest_name, dump_json(manifest, 2) + "\n");
}

fs::path PredictionStore::file_of(size_t backend, size_t index) const {
  const Item& item = dataset_.items[index];
  const std::string stem = dataset_.arrays.empty() && item.texts.empty() ? "_" + stem_of(item).substr(0, 200) : "";
  return folder_ / std::to_string(backend) / fmt::format("{:06}{}.npy", index, stem);
}

bool PredictionStore::has(const Chunk& chunk) const {
  for (size_t i = 0; resumes_ && i < chunk.size() * backends_.size(); ++i) {
    // After a power cut a file may have its name and no bytes.
    std::error_code error;
    if (fs::file_size(file_of(i % backends_.size(), chunk[i / backends_.size()]), error) == 0 || error) return false;
  }
  return resumes_;
}

Prediction PredictionStore::load(size_t backend, size_t index) const {
  const Tensor tensor = read_npy(file_of(backend, index));
  if (!is_prediction(dataset_.task, tensor.dtype(), tensor.shape()))
    fail_input("{} is {}, which no prediction of this task is. Delete it, and run again",
               file_of(backend, index).string(), type_text(tensor));
  const auto warnings = warnings_.find({backend, index});
  return {tensor, warnings == warnings_.end() ? SampleWarnings() : warnings->second};
}

void PredictionStore::save(size_t backend, size_t index, const Prediction& prediction) {
  if (!warnings_file_.is_open()) begin();
  for (const std::string& warning : prediction.warnings)
    OutputFile(warnings_file_.get(), folder_ / warnings_name).write("\n" + dump_json(Json{backend, index, warning}));
  write_npy(file_of(backend, index), prediction.tensor);
}

}  // namespace twinrun
