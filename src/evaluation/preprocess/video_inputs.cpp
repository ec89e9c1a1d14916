#include "evaluation/preprocess/video_inputs.h"

#include <algorithm>
#include <mutex>

#include "core/fail.h"
#include "core/text.h"
#include "data/sample_files.h"
#include "data/samples.h"
#include "evaluation/config/recipe_file.h"
#include "evaluation/preprocess/batcher.h"
#include "formats/picture.h"
#include "runtime/registry.h"

namespace twinrun {
namespace {

std::vector<fs::path> files_at(const fs::path& path, const std::function<bool(const fs::path&)>& is_wanted) {
  std::vector<fs::path> files;
  std::error_code no_folder;
  for (const auto& entry : fs::directory_iterator(path, no_folder)) files.push_back(entry.path());
  if (fs::is_regular_file(path)) files.push_back(path);
  std::erase_if(files,
                [&](const fs::path& file) { return file.filename().native().starts_with('.') || !is_wanted(file); });
  std::ranges::sort(files, natural_less, [](const fs::path& file) { return file.string(); });
  return files;
}

// The first batch that eval would make of the file. Its other crops and clips go through the same network.
InputPath by_preset(const fs::path& file, const Recipe& recipe, const Settings& settings) {
  const auto plan = std::make_shared<Plan>(Plan{.recipe = recipe});
  plan->recipe.data = file.parent_path();
  plan->dataset = {.task = recipe.frames ? Task::video : Task::classification, .items = {{file.filename()}}};
  return {.path = file, .read = [plan, timeout_s = settings.timeout_s](const std::vector<Port>& ports) {
            const std::array chunk = {Preparer(*plan, {.timeout_s = timeout_s}).prepare(0)};
            std::array<SampleWarnings, 1> warnings;
            Tensors first;
            Batcher(*plan, ports.empty() ? std::nullopt : std::optional(ports), "the model")
                .for_each_batch(chunk, warnings, [&](const Batch& batch) {
                  if (first.empty()) first = batch.inputs;
                });
            return first;
          }};
}

// Holds the frames of the video that was read last.
class FrameReader {
 public:
  FrameReader(size_t count, double timeout_s) : count_(count), decoder_(make_helper(Helper::video, timeout_s)) {}

  Tensor frame(const fs::path& file, size_t index) {
    const std::scoped_lock lock(mutex_);
    if (file != file_) decoded_ = read_video(*decoder_, file, {.num_clips = static_cast<int64_t>(count_)}, Colors::bgr);
    file_ = file;
    return decoded_.frames.at(decoded_.order.at(index));
  }

 private:
  size_t count_;
  std::shared_ptr<Backend> decoder_;
  std::mutex mutex_;
  fs::path file_;
  DecodedFrames decoded_;
};

InputPath frame_as_input(const fs::path& file, size_t index, const std::shared_ptr<FrameReader>& reader,
                         const PictureOptions& pictures) {
  return {.path = fmt::format("{}, picture {}", file.string(), index + 1), .read = [=](const std::vector<Port>& ports) {
            const Port port = ports.empty() ? Port() : ports.front();
            if (port.axes && port.axes->size() > 4)
              fail_input(
                  "input '{}' takes clips, so say how they are cut from {}: --preset tsn, tsm, i3d, slowonly or "
                  "slowfast",
                  port.name, file.string());
            const auto decode = [&](Colors colors) { return convert_colors(reader->frame(file, index), colors); };
            return Tensors{{"", picture_input(decode, pictures, port)}};
          }};
}

Recipe recipe_of_preset(const std::string& preset) {
  Recipe recipe;
  apply_settings(recipe, {Setting::parse("preset: " + yaml_text(preset), "--preset", "")});
  if (!recipe.transforms)
    fail_input("--preset {} prepares neither pictures nor videos, which are all that it is for here", preset);
  return recipe;
}

}  // namespace

void add_video_readers(InputOptions& options, const Settings& settings) {
  const auto recipe = options.preset.empty() ? std::nullopt : std::optional(recipe_of_preset(options.preset));
  if (recipe && options.paths.empty()) fail_input("--preset prepares pictures or videos. Give those with --inputs");
  std::vector<InputPath> paths;
  for (const InputPath& given : options.paths) {
    const std::vector<fs::path> files =
        given.read ? std::vector<fs::path>() : files_at(given.path, recipe && !recipe->frames ? is_picture : is_video);
    if (!given.name.empty() && (recipe || !files.empty()))
      fail_input("--inputs {}=: videos and --preset are for a model with one input. Leave the name out", given.name);
    if (recipe && files.empty() && !given.read)
      fail_input("--preset {} takes {}, and {} holds none. Without it, a video gives frames as pictures",
                 options.preset, recipe->frames ? "videos" : "pictures", given.path.string());
    // A folder that also holds other samples is read for those, and a note names its videos.
    const auto is_sample = [](const fs::path& entry) {
      return holds_one_sample(entry) || (fs::is_directory(entry) && !files_at(entry, holds_one_sample).empty());
    };
    if (files.empty() || (!recipe && !files_at(given.path, is_sample).empty())) {
      paths.push_back(given);
      continue;
    }
    const size_t first = paths.size();
    const auto reader = recipe ? nullptr : std::make_shared<FrameReader>(options.seeded_samples, settings.timeout_s);
    for (const fs::path& file : files) {
      if (recipe) paths.push_back(by_preset(file, *recipe, settings));
      for (size_t i = 0; reader && i < options.seeded_samples; ++i)
        paths.push_back(frame_as_input(file, i, reader, options.pictures));
    }
    if (!recipe) {
      paths[first].note = fmt::format("Of each video, {} were compared. --samples sets another number.",
                                      counted(options.seeded_samples, "evenly spaced frame"));
    } else if (recipe->frames) {
      paths[first].note = "Of each video, only the first batch that the preset makes was compared.";
    }
  }
  options.paths = paths;
}

}  // namespace twinrun
