// The worker that decodes videos. It is a separate process because codecs are slow to load and crash on damaged files.
#include <algorithm>
#include <cstring>

#include <opencv2/core.hpp>
#include <opencv2/videoio.hpp>

#include "common/serve.h"
#include "core/fail.h"

namespace twinrun {
namespace {

cv::VideoCapture open_video(const std::string& path) {
  cv::VideoCapture capture(path, cv::CAP_FFMPEG, {cv::CAP_PROP_N_THREADS, 1});
  if (!capture.isOpened()) fail_input("it is damaged, or not a video");
  return capture;
}

// A video file, presented as a session whose runs decode frames.
class Video : public Session {
 public:
  explicit Video(std::string path) : path_(std::move(path)), capture_(open_video(path_)) {
    info_.settings["frames"] = fmt::format("{:.0f}", capture_.get(cv::CAP_PROP_FRAME_COUNT));
  }

  const SessionInfo& info() const override { return info_; }

  // The input lists frame numbers in ascending order. The outputs are the true number of frames, then each requested
  // frame that exists, as BGR. The whole file is read without seeking, since seeking is inexact in most codecs, and the
  // frame count in the header may be wrong.
  Tensors run(const Tensors& inputs) override {
    if (!capture_.isOpened()) capture_ = open_video(path_);
    const auto wanted = inputs.at(0).tensor.values<int64_t>();
    Tensors outputs(1);
    int64_t count = 0;
    for (cv::Mat frame; capture_.grab(); ++count) {
      if (!std::ranges::binary_search(wanted, count)) continue;
      if (!capture_.retrieve(frame) || frame.type() != CV_8UC3) fail_input("its frame {} cannot be decoded", count);
      const std::array<int64_t, 3> strides = {static_cast<int64_t>(frame.step[0]), 3, 1};
      outputs.push_back(
          {std::to_string(count), Tensor::copy_of(DType::uint8, {frame.rows, frame.cols, 3}, frame.data, strides)});
    }
    capture_.release();
    outputs[0] = {"frames", Tensor::copy_of(DType::int64, {}, &count)};
    return outputs;
  }

 private:
  std::string path_;
  cv::VideoCapture capture_;
  SessionInfo info_;
};

// OpenCV's video decoding, presented as a runtime that loads videos in place of models.
class Decoder : public Runtime {
 public:
  SessionInfo describe() override { return {.version = cv::getVersionString()}; }
  std::unique_ptr<Session> load(const Message& request) override { return std::make_unique<Video>(request.text); }
};

}  // namespace
}  // namespace twinrun

int main(int argc, char** argv) {
  return twinrun::serve(argc, argv, [](const std::string&) { return std::make_unique<twinrun::Decoder>(); });
}
