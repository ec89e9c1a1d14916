#include "evaluation/preprocess/batcher.h"

#include <algorithm>
#include <numeric>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/text.h"
#include "evaluation/preprocess/pillar_inputs.h"

namespace twinrun {
namespace {

constexpr size_t usual_batch = 32;

bool fits(const Shape& view, const std::vector<Axis>& axes) {
  return axes.size() >= view.size() &&
         std::equal(view.rbegin(), view.rend(), axes.rbegin(),
                    [](int64_t size, const Axis& axis) { return axis.size < 0 || axis.size == size; });
}

Shape without_first(const Shape& shape) { return {shape.begin() + 1, shape.end()}; }

bool wants_channels_last(const Shape& views, const Port& port, const Recipe& recipe) {
  Shape last = without_first(views);
  std::ranges::rotate(last, last.begin() + 1);
  const bool first_fits = !port.axes || fits(without_first(views), *port.axes);
  const bool last_fits = !port.axes || fits(last, *port.axes);
  return last_fits && (!first_fits || recipe.channels_last == true);
}

Tensor channels_last(const Tensor& views) {
  std::vector<size_t> axes(views.shape().size());
  std::iota(axes.begin(), axes.end(), 0);
  std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
  return transpose(views, axes);
}

Tensors slice_of(const Tensors& tensors, size_t first, size_t count) {
  Tensors slice;
  for (const auto& [name, tensor] : tensors) slice.push_back({name, rows_of(tensor, first, count)});
  return slice;
}

bool can_share_batch(const Tensors& a, const Tensors& b) {
  return std::ranges::equal(a, b, [](const NamedTensor& ours, const NamedTensor& theirs) {
    return ours.tensor.dtype() == theirs.tensor.dtype() &&
           without_first(ours.tensor.shape()) == without_first(theirs.tensor.shape());
  });
}

}  // namespace

Batcher::Batcher(const Plan& plan, std::optional<std::vector<Port>> ports, std::string model)
    : plan_(plan), ports_(std::move(ports)), model_(std::move(model)) {
  if (!ports_) return;
  order_ = names_of(*ports_);
  const auto is_filled = [&](const Port& port) { return plan.recipe.fills.contains(port.name); };
  std::ranges::copy_if(*ports_, std::back_inserter(filled_), is_filled);
  std::erase_if(*ports_, is_filled);
  if (ports_->empty())
    fail_input("{} has no input left for the samples; its inputs are {}", model_, quoted_list(order_));
  // A model that takes no single row would refuse the last batch, so its batches are padded as those of a fixed size
  // are.
  for (Port& port : *ports_) {
    if (plan.dataset.task == Task::lidar || !port.axes || port.axes->empty()) continue;
    if (Axis& first = port.axes->front(); first.range && first.range->min > 1) first.size = first.range->opt;
  }
}

bool Batcher::has_fixed_batch() const {
  const auto& axes = ports_ ? ports_->front().axes : std::nullopt;
  return axes && !axes->empty() && axes->front().size > 0;
}

size_t Batcher::samples_in_batch() const {
  const Task task = plan_.dataset.task;
  if (task == Task::lidar || plan_.recipe.frames || plan_.recipe.clip_set) return 1;
  if (has_fixed_batch()) return static_cast<size_t>(ports_->front().axes->front().size);
  const auto& axes = ports_ ? ports_->front().axes : std::nullopt;
  const auto range = axes && !axes->empty() ? axes->front().range : std::nullopt;
  const size_t most = range ? static_cast<size_t>(std::max<int64_t>(range->max, 1)) : usual_batch;
  return plan_.recipe.batch.value_or(predicts_classes(task) ? std::min(usual_batch, most) : 1);
}

bool Batcher::takes_as_stored(const ArrayFile& array) const { return ports_ && ports_->front().dtype == array.dtype; }

bool Batcher::feeds_channels_last(const Prepared& sample) const {
  return sample.of_pixels && !sample.views.empty() &&
         wants_channels_last(sample.views.front().tensor.shape(), ports_ ? ports_->front() : Port(), plan_.recipe);
}

Tensor Batcher::as_rows(const Prepared& sample, Tensor views, const Port& port) const {
  const Recipe& recipe = plan_.recipe;
  if (sample.of_pixels && wants_channels_last(views.shape(), port, recipe)) views = channels_last(views);
  Shape shape = views.shape();
  const bool of_video = sample.of_pixels && (recipe.frames || recipe.clip_set);
  // A video model that declares no shape is assumed to follow mmaction2, which has an extra axis for a sample's views.
  const size_t rank = port.axes ? port.axes->size() : shape.size() + (of_video ? 1 : 0);
  if (rank > shape.size() + 1 || (port.axes && !fits(without_first(shape), *port.axes))) {
    fail_input("input '{}' of {} takes {}, and each view of sample {} is {}. Check {}", port.name, model_,
               type_text(port), plan_.dataset.items[sample.index].name, shape_text(without_first(shape)),
               sample.of_pixels ? "the sizes in `preprocess`" : "the data");
  }
  if (rank > shape.size()) {
    const int64_t declared = port.axes ? (*port.axes)[1].size : -1;
    const int64_t group = declared > 0 ? declared : static_cast<int64_t>(sample.frames_per_pass);
    if (shape[0] % group != 0) {
      fail_input(
          "input '{}' of {} takes {} views at once, in {}, and a sample has {}. The model would average padding with "
          "them. "
          "Sample a multiple of {}, or export it with another number",
          port.name, model_, group, type_text(port), shape[0], group);
    }
    shape[0] /= group;
    shape.insert(shape.begin() + 1, group);
  }
  const DType dtype = port.dtype.value_or(views.dtype() == DType::float64 ? DType::float32 : views.dtype());
  Tensor rows = astype(views, dtype).reshape(shape);
  if (!is_float(dtype) && dtype != views.dtype() &&
      !identical(astype(rows, views.dtype()).reshape(views.shape()), views))
    fail_input("input '{}' of {} takes {}, which cannot hold the values of the samples. Is one normalisation too many?",
               port.name, model_, type_text(port));
  return rows;
}

Tensors Batcher::rows_for(const Prepared& sample) const {
  const Tensors& views = sample.views;
  std::vector<Port> ports = ports_.value_or(std::vector<Port>());
  for (size_t i = 0; !ports_ && i < views.size(); ++i) ports.push_back({views[i].name});
  const bool by_name =
      ports_ && std::ranges::all_of(ports, [&](const Port& port) { return find(views, port.name) != nullptr; });
  const auto is_misplaced = [&](const Port& port) {
    return ports_ && find(views, port.name) != nullptr &&
           views[static_cast<size_t>(&port - ports.data())].name != port.name;
  };
  if (!by_name && (ports.size() != views.size() || std::ranges::any_of(ports, is_misplaced))) {
    fail_input(
        "{} takes the inputs {}, and a sample has {}. Name the arrays as the inputs are named, and give a constant "
        "input its value under `fill`",
        model_, quoted_list(names_of(ports)), views.size() == 1 ? "one array" : quoted_list(names_of(views)));
  }
  Tensors rows;
  for (const Port& port : ports) {
    const Tensor& tensor = by_name ? at(views, port.name) : views[rows.size()].tensor;
    if (tensor.shape().empty() || tensor.shape()[0] == 0)
      fail_input("input '{}' got {}; the first axis of what `preprocess` returns is the batch", port.name,
                 type_text(tensor));
    rows.push_back({port.name, as_rows(sample, tensor, port)});
    if (rows.back().tensor.shape()[0] != rows.front().tensor.shape()[0])
      fail_input("the inputs of one sample differ in their first axis, which is the batch");
  }
  return rows;
}

size_t Batcher::batch_rows(const Prepared& sample, const Tensors& rows) const {
  const size_t rank = rows.front().tensor.shape().size();
  const auto& axes = ports_ ? ports_->front().axes : std::nullopt;
  if (axes && axes->size() < rank) return 1;
  if (axes && axes->front().size > 0) return static_cast<size_t>(axes->front().size);
  if (!plan_.recipe.frames && !plan_.recipe.clip_set) return samples_in_batch();
  // A model that mixes neighbouring frames, as TSM does, needs each pass through the video to lie within one batch.
  const size_t frames_per_pass = rank == sample.views.front().tensor.shape().size() ? sample.frames_per_pass : 1;
  return (plan_.recipe.batch.value_or(1) + frames_per_pass - 1) / frames_per_pass * frames_per_pass;
}

Tensors Batcher::finalize_inputs(Tensors inputs, const Prepared& sample) const {
  if (!ports_) return inputs;
  const int64_t rows = inputs.front().tensor.shape().empty() ? 1 : inputs.front().tensor.shape()[0];
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto& axes = (*ports_)[i].axes;
    if (axes && axes->size() + 1 == inputs[i].tensor.shape().size())
      inputs[i].tensor = inputs[i].tensor.reshape(without_first(inputs[i].tensor.shape()));
  }
  for (const Port& port : filled_) {
    // A dynamic first axis is the batch. Dynamic axes among the last two are the picture's height and width, as in a
    // padding mask.
    Shape shape;
    for (const Axis& axis : port.axes.value_or(std::vector<Axis>())) {
      const size_t from_end = port.axes->size() - shape.size();
      shape.push_back(axis.size >= 0                      ? axis.size
                      : shape.empty()                     ? rows
                      : from_end <= 2 && sample.of_pixels ? sample.placement.input[2 - from_end]
                                                          : 1);
    }
    inputs.push_back({port.name, from_doubles(port.dtype.value_or(DType::float32), shape,
                                              std::vector(element_count(shape), plan_.recipe.fills.at(port.name)))});
  }
  std::ranges::sort(inputs, {}, [&](const NamedTensor& named) { return std::ranges::find(order_, named.name); });
  return inputs;
}

Tensors Batcher::joined(std::span<const Tensors> slices, size_t rows) const {
  const Tensors& first = slices.front();
  if (slices.size() == 1 && first.front().tensor.shape()[0] == static_cast<int64_t>(rows)) return first;
  std::vector<BlockPool::Form> forms;
  for (const auto& [name, tensor] : first) {
    forms.push_back({tensor.dtype(), tensor.shape()});
    forms.back().shape[0] = static_cast<int64_t>(rows);
  }
  Tensors inputs;
  for (Tensor& whole : blocks_.empty(forms)) {
    const size_t input = inputs.size();
    std::byte* next = whole.mutable_data();
    for (const Tensors& slice : slices)
      next = std::copy_n(slice[input].tensor.data(), slice[input].tensor.nbytes(), next);
    // The padding repeats a real row. Zeros would disturb a model that measures the batch's range, as dynamic
    // quantization does.
    while (next < whole.data() + whole.nbytes()) next = std::copy_n(whole.data(), whole.nbytes() / rows, next);
    inputs.push_back({first[input].name, whole});
  }
  return inputs;
}

void Batcher::slice_block(std::span<const Prepared> chunk, const std::function<void(Batch)>& take) const {
  // The batch size is worked out from a single row, which checks it against the model's inputs like any other sample.
  Prepared sample{.index = chunk.front().index, .views = slice_of(*chunk.front().block, 0, 1)};
  const size_t size = batch_rows(sample, rows_for(sample));
  sample.views = *chunk.front().block;
  const Tensors rows = rows_for(sample);
  for (size_t first = 0; first < chunk.size(); first += size) {
    const size_t count = std::min(size, chunk.size() - first);
    Batch batch{.inputs = slice_of(rows, first, count), .rows = has_fixed_batch() ? size : count};
    if (count < batch.rows) batch.inputs = joined({&batch.inputs, 1}, batch.rows);
    batch.inputs = finalize_inputs(std::move(batch.inputs), sample);
    batch.parts.reserve(count);
    for (size_t row = 0; row < count; ++row) batch.parts.push_back({first + row, row, 1});
    take(std::move(batch));
  }
}

void Batcher::for_each_batch(std::span<const Prepared> chunk, std::span<SampleWarnings> warnings,
                             const std::function<void(Batch)>& take) const {
  if (!chunk.empty() && chunk.front().block) return slice_block(chunk, take);
  Batch batch;
  std::vector<Tensors> slices;
  size_t filled = 0;
  const auto flush = [&] {
    if (!has_fixed_batch()) batch.rows = filled;
    batch.inputs = finalize_inputs(joined(slices, batch.rows), chunk[batch.parts.front().place]);
    take(std::exchange(batch, {}));
    slices.clear();
    filled = 0;
  };
  for (size_t place = 0; place < chunk.size(); ++place) {
    const Prepared& sample = chunk[place];
    if (!sample.problem.empty()) continue;
    if (plan_.dataset.task == Task::lidar) {
      // Pillars have no batch axis, so what a function returns is fed as it is.
      const Tensors inputs = sample.views.empty()
                                 ? finalize_inputs(pillar_inputs(sample, plan_.recipe, ports_, warnings[place]), sample)
                                 : sample.views;
      take({inputs, 1, {{place, 0, 1}}});
      continue;
    }
    const Tensors rows = rows_for(sample);
    if (filled > 0 && !can_share_batch(slices.front(), rows)) flush();
    for (size_t done = 0, total = static_cast<size_t>(rows.front().tensor.shape()[0]); done < total;) {
      batch.rows = batch_rows(sample, rows);
      const size_t count = std::min(total - done, batch.rows - filled);
      slices.push_back(slice_of(rows, done, count));
      batch.parts.push_back({place, filled, count});
      done += count;
      filled += count;
      if (filled == batch.rows) flush();
    }
  }
  if (filled > 0) flush();
}

}  // namespace twinrun
