#include "selftest/cases.h"

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/onnx_types.h"
#include "formats/onnx_tensor.h"

namespace twinrun {
namespace {

Tensor numbers(const Shape& shape, const std::vector<double>& values, DType dtype = DType::float32) {
  return from_doubles(dtype, shape, values);
}

// The values first, first + step, and so on.
Tensor ramp(const Shape& shape, double first, double step) {
  std::vector<double> values(element_count(shape));
  for (size_t i = 0; i < values.size(); ++i) values[i] = first + step * static_cast<double>(i);
  return numbers(shape, values);
}

ConformanceCase convolution() {
  // The first filter takes a window's upper left element, and the second the sum of the window.
  return {
      .name = "convolution",
      .onnx =
          "(float[1,1,3,3] x) => (float[1,2,2,2] y) <float[2,1,2,2] w = {1,0,0,0, 1,1,1,1}, float[2] b = {1,-9}>"
          "{ sums = Conv <kernel_shape = [2,2]> (x, w, b) y = Relu(sums) }",
      .torch = "lambda x: torch.conv2d(x, x.new_tensor([1,0,0,0, 1,1,1,1]).view(2,1,2,2), x.new_tensor([1,-9])).relu()",
      .runs = {{{{"x", ramp({1, 1, 3, 3}, 0, 1)}}, {{"y", numbers({1, 2, 2, 2}, {1, 2, 4, 5, 0, 3, 11, 15})}}},
               {{{"x", ramp({1, 1, 3, 3}, 8, -1)}}, {{"y", numbers({1, 2, 2, 2}, {9, 8, 6, 5, 15, 11, 3, 0})}}}}};
}

ConformanceCase convolution_by(const std::string& name, Request request) {
  ConformanceCase changed = convolution();
  changed.name = name;
  changed.request = request;
  return changed;
}

ConformanceCase type_case(DType dtype) {
  const bool is_bool = dtype == DType::boolean;
  // Each of these fits every type. A bool that is read as a wider type, or the reverse, moves them.
  const std::vector<double> values =
      is_bool ? std::vector<double>{0, 1, 1, 1, 0, 0} : std::vector<double>{0, 25, 50, 75, 100, 125};
  const Tensor x = numbers({2, 3}, values, dtype);
  return {.name = fmt::format("type {}", to_string(dtype)),
          .onnx = fmt::format("({0}[2,3] x) => ({0}[3,2] y) {{ y = Transpose <perm = [1,0]> (x) }}",
                              onnx_type_name(to_onnx_type(dtype))),
          .torch = "lambda x: x.T",
          .runs = {{{{"x", x}}, {{"y", transpose(x, {1, 0})}}}},
          .is_optional = dtype != DType::float32};
}

ConformanceCase scaled_rows(const std::string& name, const std::vector<int64_t>& counts) {
  ConformanceCase made{.name = name,
                       .onnx =
                           "(float[rows,2] x, float factor) => (float[rows,2] scaled, float negated)"
                           "{ scaled = Mul(x, factor) negated = Neg(factor) }",
                       .torch = "lambda x, factor: (x * factor, -factor)"};
  for (const int64_t rows : counts) {
    const auto factor = static_cast<double>(made.runs.size() + 2);
    made.runs.push_back({{{"x", ramp({rows, 2}, 1, 1)}, {"factor", numbers({}, {factor})}},
                         {{"scaled", ramp({rows, 2}, factor, factor)}, {"negated", numbers({}, {-factor})}}});
  }
  return made;
}

ConformanceCase input_as_output() {
  const Tensor x = ramp({2, 3}, 1, 1);
  return {.name = "input as an output",
          .onnx = "(float[2,3] x) => (float[2,3] y, float[2,3] x) { y = Neg(x) }",
          .torch = "lambda x: (-x, x)",
          .runs = {{{{"x", x}}, {{"y", ramp({2, 3}, -1, -1)}, {"x", x}}}},
          .is_optional = true};
}

// TensorRT keeps the tensors of the next two cases on the host.
ConformanceCase shape_as_output() {
  ConformanceCase made{.name = "shape as an output",
                       .onnx = "(float[rows,2] x) => (float[rows,2] y, int64[2] size) { y = Neg(x) size = Shape(x) }",
                       .torch = "lambda x: (-x, torch.tensor(x.shape))",
                       .is_optional = true};
  for (const int64_t rows : {3, 4}) {
    made.runs.push_back(
        {{{"x", ramp({rows, 2}, 1, 1)}},
         {{"y", ramp({rows, 2}, -1, -1)}, {"size", numbers({2}, {static_cast<double>(rows), 2}, DType::int64)}}});
  }
  return made;
}

ConformanceCase shape_as_input() {
  const Tensor x = ramp({2, 3}, 1, 1);
  return {.name = "shape as an input",
          .onnx = "(float[2,3] x, int64[2] size) => (float[rows,columns] y) { y = Reshape(x, size) }",
          .torch = "lambda x, size: x.reshape(size.tolist())",
          .runs = {{{{"x", x}, {"size", numbers({2}, {3, 2}, DType::int64)}}, {{"y", x.reshape({3, 2})}}},
                   {{{"x", x}, {"size", numbers({2}, {1, 6}, DType::int64)}}, {{"y", x.reshape({1, 6})}}}},
          .is_optional = true};
}

ConformanceCase shape_from_data() {
  return {.name = "shape that depends on data",
          .onnx = "(float[4] x) => (int64[1,count] y) { y = NonZero(x) }",
          .torch = "lambda x: x.nonzero().T",
          .runs = {{{{"x", numbers({4}, {0, 5, 0, 0})}}, {{"y", numbers({1, 1}, {1}, DType::int64)}}},
                   {{{"x", numbers({4}, {7, 0, 5, 3})}}, {{"y", numbers({1, 3}, {0, 2, 3}, DType::int64)}}}},
          .is_optional = true};
}

}  // namespace

std::vector<ConformanceCase> conformance_cases() {
  ConformanceCase empty = scaled_rows("empty tensors", {0});
  empty.is_optional = true;
  std::vector<ConformanceCase> cases = {convolution(),
                                        convolution_by("runs in one request", Request::run_all),
                                        convolution_by("timing", Request::time),
                                        convolution_by("layer times", Request::profile),
                                        scaled_rows("scalars and changing shapes", {1, 5, 1}),
                                        empty,
                                        input_as_output(),
                                        shape_as_output(),
                                        shape_as_input(),
                                        shape_from_data()};
  for (int type = 0; type <= static_cast<int>(DType::boolean); ++type)
    cases.push_back(type_case(static_cast<DType>(type)));
  return cases;
}

}  // namespace twinrun
