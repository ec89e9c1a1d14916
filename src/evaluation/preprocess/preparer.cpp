#include "evaluation/preprocess/preparer.h"

#include <algorithm>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/text.h"
#include "evaluation/dataset/box_labels.h"
#include "evaluation/dataset/camera.h"
#include "evaluation/preprocess/frame_sampling.h"
#include "runtime/registry.h"

namespace twinrun {
namespace {

bool has_gap(size_t index, size_t next) { return next != index + 1; }

Tensor as_picture(const Tensor& row, const fs::path& source) {
  Shape shape(row.shape().begin() + 1, row.shape().end());
  if (shape.size() == 2) shape.push_back(1);
  if (shape.size() != 3 || (shape[2] != 1 && shape[2] != 3) || row.size() == 0)
    fail_input("a sample of {} is {}; `preprocess` takes [height, width] or [height, width, 3]", source.string(),
               shape_text(shape));
  return astype(row, row.dtype() == DType::uint8 ? DType::uint8 : DType::float32).reshape(shape);
}

}  // namespace

size_t Prepared::view_count() const { return block ? 1 : static_cast<size_t>(views.front().tensor.shape()[0]); }

std::map<std::string, std::string> sample_metadata(const Plan& plan, const Prepared& sample) {
  const std::string& name = plan.dataset.items[sample.index].name;
  std::map<std::string, std::string> metadata = {{"name", name}};
  if (plan.dataset.arrays.empty()) metadata["path"] = plan.recipe.data / name;
  const Placement& at = sample.placement;
  for (const auto& [key, size] : {std::pair{"height", at.original[0]},
                                  {"width", at.original[1]},
                                  {"input_height", at.input[0]},
                                  {"input_width", at.input[1]}}) {
    if (size > 0) metadata[key] = std::to_string(size);
  }
  return metadata;
}

Preparer::Preparer(const Plan& plan, const Settings& settings) : plan_(plan), recipe_(plan.recipe) {
  if (!recipe_.preprocess_function.empty()) {
    function_.emplace(recipe_.preprocess_function, "preprocess", settings);
  } else if (recipe_.frames && plan.dataset.arrays.empty() && plan.dataset.items.front().frame_count == 0) {
    video_ = make_helper(Helper::video, settings.timeout_s);
  }
}

DecodedFrames Preparer::read_pictures(size_t index) const {
  const Dataset& dataset = plan_.dataset;
  const Item& item = dataset.items[index];
  if (!dataset.arrays.empty()) return {{dataset.arrays.front().row(index)}, {0}};
  const fs::path path = recipe_.data / item.name;
  if (video_) return read_video(*video_, path, *recipe_.frames, recipe_.colors);
  if (item.frames.empty() && item.frame_count == 0)
    return {{decode_picture(path, recipe_.colors, recipe_.apply_exif)}, {0}};
  const std::vector<int64_t> numbers =
      item.frames.empty() ? sample_frames(*recipe_.frames, item.frame_count) : item.frames;
  const std::vector<int64_t> wanted = distinct(numbers);
  DecodedFrames decoded{.order = places_in(wanted, numbers)};
  for (const int64_t number : wanted) {
    const std::string file = item.frames.empty() ? fmt::format(fmt::runtime(recipe_.frames->pattern),
                                                               number + item.first_frame + recipe_.frames->start_index)
                                                 : fmt::format("image_{:05}.jpg", number);
    decoded.frames.push_back(decode_picture(path / file, recipe_.colors, recipe_.apply_exif));
  }
  return decoded;
}

void Preparer::add_pixels(Prepared& sample, const DecodedFrames& decoded) const {
  const auto count = static_cast<int64_t>(decoded.order.size());
  const int64_t clip = recipe_.clip_set ? count : recipe_.frames ? recipe_.frames->clip_len : 1;
  const bool time_axis = (recipe_.clip_set || recipe_.frames) && recipe_.time_axis.value_or(clip > 1);
  const int64_t length = time_axis ? clip : 1;
  if (!time_axis && recipe_.frames)
    sample.frames_per_pass = static_cast<size_t>(clip > 1 ? clip : recipe_.frames->num_clips);
  Tensor views;
  for (size_t frame = 0; frame < decoded.frames.size(); ++frame) {
    const Tensor& pixels = decoded.frames[frame];
    const std::vector<Picture> crops = Picture(plan_.dataset.arrays.empty() ? pixels : as_picture(pixels, recipe_.data))
                                           .transformed(*recipe_.transforms);
    const auto [height, width] = crops.front().placement().input;
    const int64_t channels = crops.front().channels();
    if (frame == 0) {
      sample.placement = crops.front().placement();
      views = Tensor::empty(DType::float32, {std::ssize(crops) * count / length, channels, length, height, width});
    }
    if (sample.placement.input != crops.front().placement().input)
      fail_input("its frames differ in size. Resize them to one");
    // Crops are outermost, then clips, then frames.
    for (int64_t place = 0; place < std::ssize(crops) * count; ++place) {
      if (decoded.order[static_cast<size_t>(place % count)] != frame) continue;
      float* first =
          views.mutable_values<float>().data() + (place / length * channels * length + place % length) * height * width;
      crops[static_cast<size_t>(place / count)].write_planes(first, static_cast<size_t>(length * height * width));
    }
  }
  Shape shape = views.shape();
  if (!time_axis) shape.erase(shape.begin() + 2);
  sample.views = {{"", views.reshape(shape)}};
  sample.of_pixels = true;
}

void Preparer::read_by_function(Prepared& sample) const {
  const Dataset& dataset = plan_.dataset;
  const bool has_places =
      dataset.arrays.empty() && (dataset.task == Task::detection || dataset.task == Task::segmentation);
  Placement& at = sample.placement;
  if (has_places)
    at = Picture(decode_picture(recipe_.data / dataset.items[sample.index].name, Colors::bgr, recipe_.apply_exif))
             .placement();
  if (has_places) check_picture_size(dataset.items[sample.index], at.original);
  Tensors rows;
  for (const ArrayFile& array : dataset.arrays) rows.push_back({array.name, array.row(sample.index)});
  sample.views = function_->call(rows, sample_metadata(plan_, sample));
  const Shape& shape = sample.views.front().tensor.shape();
  if (!has_places || shape.size() < 3) return;
  const size_t first = shape.size() - (shape.back() <= 3 ? 3 : 2);
  for (size_t axis = 0; axis < 2; ++axis) {
    at.input[axis] = shape[first + axis];
    at.scale[axis] = static_cast<double>(at.input[axis]) / static_cast<double>(at.original[axis]);
  }
}

void Preparer::read_points(Prepared& sample) const {
  const Item& item = plan_.dataset.items[sample.index];
  Tensor cloud =
      plan_.dataset.arrays.empty() ? read_cloud(recipe_.data / item.name, recipe_.pillars.point_fields) : Tensor();
  if (cloud.shape().size() != 2) fail_input("clouds come as a folder with a .bin or .npy file for each frame");
  if (!recipe_.calibration.empty() && recipe_.camera_view_only)
    cloud = Camera(recipe_.calibration / (stem_of(item) + ".txt"), recipe_.camera_size).in_view(cloud);
  sample.pillars = pillars_of(cloud, recipe_.pillars);
  sample.cloud = std::move(cloud);
}

bool Preparer::can_map(std::span<const size_t> indices) const {
  const std::vector<ArrayFile>& arrays = plan_.dataset.arrays;
  return feeds_as_stored() && arrays.size() == 1 && !arrays.front().whole &&
         std::ranges::adjacent_find(indices, has_gap) == indices.end();
}

std::shared_ptr<const Tensors> Preparer::read_block(std::span<const size_t> indices, bool may_map) const {
  const std::vector<ArrayFile>& arrays = plan_.dataset.arrays;
  if (may_map && can_map(indices)) {
    if (const auto rows = arrays.front().map(indices.front(), indices.size()))
      return std::make_shared<Tensors>(Tensors{{arrays.front().name, *rows}});
  }
  std::vector<BlockPool::Form> forms;
  for (const ArrayFile& array : arrays) forms.push_back({array.dtype, array.shape_of(indices.size())});
  const std::vector<Tensor> tensors = blocks_.empty(forms);
  for (size_t first = 0, end = 1; first < indices.size(); first = end++) {
    while (end < indices.size() && !has_gap(indices[end - 1], indices[end])) ++end;
    for (size_t i = 0; i < arrays.size(); ++i) {
      Tensor rows = rows_of(tensors[i], first, end - first);
      arrays[i].read(indices[first], rows);
    }
  }
  const auto block = std::make_shared<Tensors>();
  for (size_t i = 0; i < arrays.size(); ++i) block->push_back({arrays[i].name, tensors[i]});
  return block;
}

bool Preparer::feeds_as_stored() const {
  return !plan_.dataset.arrays.empty() && plan_.dataset.task != Task::lidar && !function_ && !recipe_.transforms &&
         !recipe_.frames && !recipe_.clip_set;
}

std::vector<Prepared> Preparer::prepare(std::span<const size_t> indices, bool may_map) const {
  std::shared_ptr<const Tensors> block;
  try {
    if (feeds_as_stored()) block = read_block(indices, may_map);
  } catch (const Error&) {
    block = nullptr;  // Reading the samples one by one shows which of them are bad.
  }
  std::vector<Prepared> samples;
  samples.reserve(indices.size());
  for (const size_t index : indices)
    samples.push_back(block ? Prepared{.index = index, .block = block} : prepare(index));
  return samples;
}

Prepared Preparer::prepare(size_t index) const {
  const Dataset& dataset = plan_.dataset;
  Prepared sample{.index = index};
  DecodedFrames decoded;
  try {
    if (function_) {
      read_by_function(sample);
    } else if (dataset.task == Task::lidar) {
      read_points(sample);
    } else if (recipe_.transforms) {
      decoded = read_pictures(index);
      const Shape& shape = decoded.frames.front().shape();
      if (dataset.arrays.empty()) check_picture_size(dataset.items[index], {shape[0], shape[1]});
    } else {
      for (const ArrayFile& array : dataset.arrays) sample.views.push_back({array.name, array.row(index)});
    }
  } catch (const Error& error) {
    if (error.failure().kind != ErrorKind::input) throw;
    if (!plan_.skip_bad) fail_input("{}\n--skip-bad leaves out such samples, and counts them.", error.what());
    return {.index = index, .problem = error.what()};
  }
  // A failure in the preprocessing transforms is the configuration's fault, so the sample is never skipped.
  try {
    if (!decoded.frames.empty()) add_pixels(sample, decoded);
  } catch (const Error& error) {
    fail_input("{}: {}", dataset.items[index].name, error.what());
  }
  return sample;
}

}  // namespace twinrun
