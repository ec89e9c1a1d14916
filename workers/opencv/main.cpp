// The worker that runs models on OpenCV. cv::dnn has no C API, so it is linked in and not opened with dlopen.
#include <opencv2/dnn.hpp>

#include "common/serve.h"
#include "core/arrays.h"
#include "core/fail.h"

namespace twinrun {
namespace {

// Converts an input to float32, in which cv::dnn computes everything, even indices.
cv::Mat to_mat(const NamedTensor& named) {
  const Tensor values = astype(named.tensor, DType::float32);
  if (!is_float(named.tensor.dtype()) && !identical(astype(values, named.tensor.dtype()), named.tensor)) {
    fail_runtime("input '{}' holds integers that float32 cannot, and OpenCV computes in float32", named.name);
  }
  if (values.size() == 0) fail_runtime("input '{}' is empty, which OpenCV cannot take", named.name);
  std::vector<int> sizes(values.shape().begin(), values.shape().end());
  if (sizes.empty()) sizes = {1};
  return cv::Mat(sizes, CV_32F, const_cast<std::byte*>(values.data())).clone();
}

Tensor from_mat(const cv::Mat& mat) {
  cv::Mat values;
  mat.convertTo(values, CV_32F);
  const Shape shape(values.size.p, values.size.p + values.dims);
  return Tensor::copy_of(DType::float32, values.empty() ? Shape{0} : shape, values.data);
}

// Runs `work`, and rethrows an OpenCV exception with a shorter message. OpenCV nests its messages, and starts each
// level with a source path from the machine that built it.
template <typename Work>
auto with_short_errors(const Work& work) {
  try {
    return work();
  } catch (const cv::Exception& error) {
    std::string text = error.msg;
    for (size_t at = 0, end = 0;
         (at = text.find("OpenCV(")) != text.npos && (end = text.find(" error: ", at)) != text.npos;)
      text.erase(at, end + 8 - at);
    for (size_t at = 0; (at = text.find("\n> ")) != text.npos;) text.replace(at, 3, " ");
    fail_runtime("{}", text.substr(0, text.find_last_not_of(" \n") + 1));
  }
}

// An ONNX model that is loaded in cv::dnn.
class CvModel : public Session {
 public:
  CvModel(const Message& request, SessionInfo info)
      : net_(cv::dnn::readNetFromONNX(request.text)), names_(request.output_names), info_(std::move(info)) {
    // An OpenCV that was built with OpenVINO may run the whole model on OpenVINO unless the back end is set.
    net_.setPreferableBackend(cv::dnn::DNN_BACKEND_OPENCV);
    net_.setPreferableTarget(cv::dnn::DNN_TARGET_CPU);
    info_.settings["opt"] = "all";
    for (const auto& [key, value] : request.options) {
      if (key == "threads") cv::setNumThreads(std::stoi(value));
      if (key == "opt") info_.settings["opt"] = value;
    }
    net_.enableFusion(info_.settings["opt"] == "all");
    net_.enableWinograd(info_.settings["opt"] == "all");
    info_.settings["threads"] = std::to_string(cv::getNumThreads());
    if (names_.empty()) names_ = net_.getUnconnectedOutLayersNames();
  }

  const SessionInfo& info() const override { return info_; }

  Tensors run(const Tensors& inputs) override {
    for (const NamedTensor& input : inputs) net_.setInput(to_mat(input), input.name);
    std::vector<cv::Mat> results;
    with_short_errors([&] { net_.forward(results, names_); });
    Tensors outputs;
    for (size_t i = 0; i < results.size(); ++i) outputs.push_back({names_.at(i), from_mat(results[i])});
    return outputs;
  }

 private:
  cv::dnn::Net net_;
  std::vector<std::string> names_;
  SessionInfo info_;
};

// The OpenCV library that this worker is linked against.
class OpenCv : public Runtime {
 public:
  SessionInfo describe() override {
    return {.version = cv::getVersionString(), .device = "CPU", .precision = Precision::fp32};
  }
  std::unique_ptr<Session> load(const Message& request) override {
    return with_short_errors([&] { return std::make_unique<CvModel>(request, describe()); });
  }
};

}  // namespace
}  // namespace twinrun

int main(int argc, char** argv) {
  return twinrun::serve(argc, argv, [](const std::string&) { return std::make_unique<twinrun::OpenCv>(); });
}
