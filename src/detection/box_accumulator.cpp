#include "detection/box_accumulator.h"

#include <algorithm>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/text.h"
#include "detection/verdict.h"
#include "formats/box_rows.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

const Tensor* output_for(const Tensors& outputs, const std::string& name, std::string_view flag) {
  const Tensor* found = name.empty() ? nullptr : find(outputs, name);
  if (found == nullptr && !name.empty())
    fail_input("{} names output '{}', and those that both sides have are {}", flag, name,
               quoted_list(names_of(outputs)));
  return found;
}

// Whether the sides differ only in frames where most scores have saturated at 1, as they may on noise. NMS then keeps
// whichever box its sort has put first.
bool differs_by_ties(const Matching& matching, const BoxComparison& result) {
  const auto is_saturated = [](const Boxes& boxes) {
    const auto count = std::ranges::count_if(boxes, [](const Box& box) { return box[Field::score] == 1; });
    return std::cmp_greater_equal(count, policy::smallest_trusted_box_cap) && 2 * count > std::ssize(boxes);
  };
  for (size_t i = 0; i < matching.frames.size(); ++i) {
    if (result.frames[i].counts.severity() != BoxCounts().severity() &&
        !std::ranges::all_of(matching.frames[i].boxes, is_saturated))
      return false;
  }
  return result.causes.empty();
}

}  // namespace

bool BoxAccumulator::takes(const std::string& output) const {
  return output == outputs_.boxes || output == outputs_.scores || output == outputs_.labels || output == outputs_.count;
}

void BoxAccumulator::add_side(const std::string& sample, const Tensors& outputs, BoxSet& set) const {
  const Tensor& boxes = *output_for(outputs, outputs_.boxes, "--boxes");
  const Tensor* scores = output_for(outputs, outputs_.scores, "--scores");
  const Tensor* labels = output_for(outputs, outputs_.labels, "--labels");
  const Tensor* count = output_for(outputs, outputs_.count, "--box-count");
  const Shape& shape = boxes.shape();
  if (shape.size() < 2 && boxes.size() > 0)
    fail_input("output '{}' is {}; boxes are [boxes, columns] or [batch, boxes, columns]", outputs_.boxes,
               type_text(boxes));
  const int64_t columns = shape.size() < 2 ? 0 : shape.back();
  const size_t rows = shape.size() < 2 ? 0 : static_cast<size_t>(shape[shape.size() - 2]);
  const size_t batch = shape.size() < 2 ? 1 : element_count({shape.begin(), shape.end() - 2});
  for (const auto& [tensor, size] : {std::pair{scores, batch * rows}, {labels, batch * rows}, {count, batch}}) {
    if (tensor != nullptr && tensor->size() != size) {
      fail_input(
          "the boxes are {}, and an output that goes with them is {}. Scores and labels have one value for each box, "
          "and a count one for each picture",
          type_text(boxes), type_text(*tensor));
    }
  }
  const BoxLayout layout = box_layout(outputs_.format.empty() ? "xyxy" : outputs_.format, outputs_.columns);
  for (size_t picture = 0; picture < batch; ++picture) {
    const double stated = count == nullptr ? INFINITY : item(*count, picture);
    const auto real = static_cast<int64_t>(stated >= 0 ? std::min(stated, static_cast<double>(rows)) : 0);
    const std::byte* first = boxes.data() + picture * rows * static_cast<size_t>(columns) * item_size(boxes.dtype());
    BoxSet own;
    add_box_array(Tensor::view_of(boxes.dtype(), {real, columns}, first, nullptr),
                  fmt::format("output '{}'", outputs_.boxes), "", layout, own);
    for (BoxList& frame : own.frames) {
      for (Box& box : frame.boxes) {
        if (scores != nullptr) box.set(Field::score, item(*scores, picture * rows + box.line - 1));
        if (labels != nullptr) box.label = label_text(item(*labels, picture * rows + box.line - 1));
      }
      // ONNX and OpenVINO pad an output of fixed size with rows whose class or picture number is -1, and others with
      // zeros.
      std::erase_if(frame.boxes, [&](const Box& box) {
        const bool is_zero = std::ranges::all_of(predicted_fields, [&](Field field) { return box[field] == 0; });
        return box.label == "-1" || frame.name == "-1" || (is_zero && box.has(Field::score));
      });
      frame.name = sample + (batch == 1 ? "" : fmt::format("[{}]", picture)) +
                   (frame.name.empty() ? "" : "[" + frame.name + "]");
      set.frames.push_back(std::move(frame));
    }
  }
}

void BoxAccumulator::add(const std::string& sample, const Tensors& reference, const Tensors& test) {
  if (outputs_.boxes.empty() && !(outputs_.scores + outputs_.labels + outputs_.count).empty())
    fail_input("--scores, --labels and --box-count go with --boxes, which names the output that holds the boxes");
  if (outputs_.boxes.empty()) return;
  add_side(sample, reference, sets_[0]);
  add_side(sample, test, sets_[1]);
  finished_.reset();
}

std::shared_ptr<const BoxComparison> BoxAccumulator::finish() const {
  if (finished_ || outputs_.boxes.empty()) return finished_;
  const Matching matching = match_boxes(sets_[0], sets_[1], outputs_.rules, precision_);
  BoxComparison result = judge_boxes(matching);
  if (result.verdict == Verdict::mismatch && differs_by_ties(matching, result)) {
    result = {.verdict = Verdict::inconclusive,
              .reason = "where the boxes differ most scores are exactly 1, and NMS may keep any of those",
              .matching = result.matching,
              .totals = result.totals};
  }
  finished_ = std::make_shared<BoxComparison>(std::move(result));
  return finished_;
}

}  // namespace twinrun
