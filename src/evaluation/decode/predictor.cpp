#include "evaluation/decode/predictor.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/text.h"
#include "evaluation/decode/decode.h"
#include "evaluation/decode/text_answers.h"

namespace twinrun {
namespace {

constexpr size_t chunk_bytes = 2 << 20;

std::optional<std::vector<Port>> ports_of(const Runner& runner, const Runner* sibling) {
  if (const auto own = runner.signature()) return own->ports;
  if (sibling == nullptr || !sibling->signature()) return std::nullopt;
  std::vector<Port> ports = sibling->signature()->ports;
  for (Port& port : ports) {
    if (port.axes && !port.axes->empty() && (port.axes->front().size != 1 || port.axes->size() > 1))
      port.axes->front().size = -1;
    if (port.dtype && is_float(*port.dtype)) port.dtype = DType::float32;
  }
  return ports;
}

// SSD puts the boxes of a whole batch into one list, with the picture's number in front.
Tensor ssd_rows(const Tensor& output, size_t picture) {
  const Tensor rows = output.reshape({static_cast<int64_t>(output.size() / 7), 7});
  std::vector<int64_t> own;
  for (size_t i = 0; i < rows.size() && item(rows, i) != -1; i += 7) {
    if (item(rows, i) == static_cast<double>(picture)) own.push_back(static_cast<int64_t>(i / 7));
  }
  return take(rows, 0, own);
}

bool has_nan(const Tensor& tensor) {
  if (tensor.dtype() != DType::float32) return is_float(tensor.dtype()) && has_nan(astype(tensor, DType::float32));
  return std::ranges::count_if(tensor.values<float>(), [](float value) { return std::isnan(value); }) > 0;
}

void take_rows(Tensor scores, const Batch& batch, std::span<Prediction> predictions) {
  const auto whole = std::make_shared<const Tensor>(std::move(scores));
  const int64_t classes = whole->shape()[1];
  for (const Batch::Part& part : batch.parts) {
    const float* row = &whole->values<float>()[part.first * static_cast<size_t>(classes)];
    predictions[part.place].tensor = Tensor::view_of(DType::float32, {classes}, row, whole);
  }
}

}  // namespace

bool is_prediction(Task task, DType dtype, const Shape& shape) {
  if (task == Task::language_model) return dtype == DType::float64 && shape == Shape{token_sums_size};
  if (takes_text_or_sound(task))
    return shape.size() == 1 && dtype == (task == Task::speech ? DType::uint8 : DType::float32);
  if (task == Task::segmentation) return dtype == DType::int16 && shape.size() == 2;
  if (!predicts_classes(task))
    return dtype == DType::float32 && shape.size() == 2 && shape[1] == (task == Task::lidar ? 9 : 6);
  return shape.size() == 1 && shape[0] > 0 && dtype == (shape[0] == 1 ? DType::int64 : DType::float32);
}

Predictor::Predictor(const Plan& plan, std::shared_ptr<Runner> runner, const Runner* sibling,
                     std::shared_ptr<const PythonFunction> decode)
    : plan_(plan),
      runner_(std::move(runner)),
      batcher_(plan, ports_of(*runner_, sibling), runner_->side().model),
      decode_(std::move(decode)) {}

Tensors Predictor::outputs_of(const Batch& batch, const Batch::Part& part, const Tensors& outputs) const {
  if (batch.rows == 1) return outputs;
  const Recipe& recipe = plan_.recipe;
  Tensors own;
  for (const auto& [name, tensor] : outputs) {
    const size_t rows = tensor.shape().empty() ? 0 : static_cast<size_t>(tensor.shape()[0]);
    // A video model may give one row for several frames, or one for each view of a group.
    const bool divides = rows > 0 && (recipe.frames || recipe.clip_set) && part.first * rows % batch.rows == 0 &&
                         part.count * rows % batch.rows == 0;
    if (recipe.decoding.kind == Decoding::Kind::ssd && !tensor.shape().empty() && tensor.shape().back() == 7) {
      own.push_back({name, ssd_rows(tensor, part.first)});
    } else if (rows == batch.rows || divides) {
      own.push_back({name, rows_of(tensor, part.first * rows / batch.rows, part.count * rows / batch.rows)});
    } else if (own.empty()) {
      fail_input(
          "{} gives '{}' {} for a batch of {}, which cannot be told apart by sample. Export it with a batch axis on "
          "its outputs, or use --batch 1",
          runner_->side().label, name, type_text(tensor), batch.rows);
    } else {
      own.push_back({name, Tensor()});
    }
  }
  return own;
}

bool Predictor::are_plain_scores(const Batch& batch, const Tensors& outputs) const {
  if (plan_.dataset.task > Task::multi_label || decode_ || plan_.recipe.average_probabilities || outputs.size() != 1)
    return false;
  const Tensor& scores = outputs.front().tensor;
  return scores.dtype() == DType::float32 && scores.shape().size() == 2 &&
         std::cmp_equal(scores.shape()[0], batch.rows) && scores.shape()[1] > 1 && !has_nan(scores);
}

Tensor Predictor::decode(std::vector<Tensors> runs, const Prepared& sample, SampleWarnings& warnings) const {
  const Recipe& recipe = plan_.recipe;
  const Task task = plan_.dataset.task;
  if (!predicts_classes(task) && runs.size() > 1)
    fail_input("`preprocess` gave several rows, and only classes can be averaged over views");
  for (Tensors& outputs : runs) {
    if (std::ranges::any_of(outputs, has_nan, &NamedTensor::tensor))
      warnings.insert("the outputs hold NaN, which counts as wrong");
    if (decode_) outputs = decode_->call(outputs, sample_metadata(plan_, sample));
  }
  if (predicts_classes(task)) return decode_classes(runs, recipe, sample, warnings);
  if (task == Task::lidar) return decode_lidar(runs.front(), recipe);
  if (task == Task::segmentation)
    return decode_label_scores(runs.front(), recipe, sample.placement, !decode_ && batcher_.feeds_channels_last(sample),
                               warnings);
  if (!decode_) return decode_detections(runs.front(), recipe.decoding, sample.placement);
  // If the user's functions do both the preprocessing and the decoding, only they know how the picture was transformed,
  // so the boxes are taken as they are.
  const auto mapping = recipe.preprocess_function.empty() ? Decoding::Mapping::undo : Decoding::Mapping::none;
  Decoding decoding{.kind = Decoding::Kind::boxes, .mapping = mapping};
  const Decoding& asked = recipe.decoding;
  std::tie(decoding.score_threshold, decoding.nms_iou, decoding.max_boxes, decoding.across_classes, decoding.clip) =
      std::tie(asked.score_threshold, asked.nms_iou, asked.max_boxes, asked.across_classes, asked.clip);
  return decode_detections(runs.front(), decoding, sample.placement);
}

std::vector<Prediction> Predictor::predict(std::span<const Prepared> chunk,
                                           const std::function<void(size_t, const Tensors&)>& on_batch) {
  std::vector<Prediction> predictions(chunk.size());
  std::vector<SampleWarnings> warnings(chunk.size());
  std::vector<std::vector<Tensors>> runs(chunk.size());
  // Small batches are sent to the worker together, because a message costs more than a small model's run.
  std::vector<Batch> waiting;
  size_t bytes = 0;
  const auto index_of = [&](const Batch& batch) { return chunk[batch.parts.front().place].index; };
  const auto run_waiting = [&] {
    std::vector<Tensors> inputs;
    for (Batch& batch : waiting) inputs.push_back(std::move(batch.inputs));
    try {
      std::vector<Tensors> outputs = runner_->run_all(std::move(inputs));
      for (size_t i = 0; i < waiting.size(); ++i) {
        if (outputs[i].empty()) fail_runtime("{} gave no output", runner_->side().label);
        if (chunk.front().block && are_plain_scores(waiting[i], outputs[i])) {
          take_rows(std::move(outputs[i].front().tensor), waiting[i], predictions);
          continue;
        }
        for (const Batch::Part& part : waiting[i].parts)
          runs[part.place].push_back(outputs_of(waiting[i], part, outputs[i]));
      }
    } catch (const Error& error) {
      Failure failure = error.failure();
      failure.message += fmt::format(" (sample: {}{})", plan_.dataset.items[index_of(waiting.front())].name,
                                     waiting.size() > 1 ? ", or one soon after" : "");
      throw Error(failure);
    }
    waiting.clear();
    bytes = 0;
  };
  batcher_.for_each_batch(chunk, warnings, [&](Batch batch) {
    if (on_batch) on_batch(index_of(batch), batch.inputs);
    for (const NamedTensor& named : batch.inputs) bytes += named.tensor.nbytes();
    waiting.push_back(std::move(batch));
    if (bytes >= (chunk.front().block ? most_request_bytes : chunk_bytes) || plan_.dataset.arrays.empty())
      run_waiting();
  });
  if (!waiting.empty()) run_waiting();
  for (size_t i = 0; i < chunk.size(); ++i) {
    if (!runs[i].empty()) predictions[i].tensor = decode(std::move(runs[i]), chunk[i], warnings[i]);
    predictions[i].warnings = std::move(warnings[i]);
  }
  return predictions;
}

size_t chunk_size(const Dataset& dataset, const std::vector<Predictor>& predictors) {
  // A common multiple of the batch sizes is used only if it is at most this many times the largest of them.
  constexpr size_t most_batches_in_chunk = 4;
  constexpr size_t most_small_samples = 256;
  size_t common = 1;
  size_t largest = 1;
  for (const Predictor& predictor : predictors) {
    largest = std::max(largest, predictor.batcher().samples_in_batch());
    common = std::min<size_t>(std::lcm(common, predictor.batcher().samples_in_batch()), 1 << 20);
  }
  const size_t size = common <= most_batches_in_chunk * largest ? common : largest;
  size_t row_bytes = 1;
  for (const ArrayFile& array : dataset.arrays) row_bytes += array.row_bytes();
  const bool is_small = !dataset.arrays.empty() && dataset.task <= Task::multi_label;
  return size *
         std::max<size_t>(is_small ? std::min<size_t>(chunk_bytes / row_bytes, most_small_samples) / size : 1, 1);
}

}  // namespace twinrun
