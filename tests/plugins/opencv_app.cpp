// A program on OpenCV's dnn module.
#include <opencv2/dnn.hpp>

#include "plugins/app.h"

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  App app(argc, argv);
  cv::dnn::Net net = app.way == "names" ? cv::dnn::readNet(app.model) : cv::dnn::readNetFromONNX(app.model);
  net.setInput(cv::Mat(1, 8, CV_32F, app.input.data()));
  std::vector<cv::Mat> outputs;
  if (app.way == "names") net.forward(outputs, net.getUnconnectedOutLayersNames());
  app.print((app.way == "names" ? outputs.front() : net.forward()).ptr<float>());
}
