// A program on OpenVINO's C++ API.
#include <future>

#include <openvino/runtime/core.hpp>

#include "plugins/app.h"

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  App app(argc, argv);
  ov::Core core;
  const auto exact = ov::hint::inference_precision(ov::element::f32);
  ov::CompiledModel model = app.way == "read" ? core.compile_model(core.read_model(app.model), "CPU", exact)
                                              : core.compile_model(app.model, "CPU", exact);
  ov::InferRequest request = model.create_infer_request();
  request.set_input_tensor(ov::Tensor(ov::element::f32, {1, 8}, app.input.data()));
  std::promise<void> done;
  const auto print = [&] { app.print(static_cast<const float*>(request.get_output_tensor().data())); };
  if (app.way == "callback") request.set_callback([&](const std::exception_ptr&) { print(), done.set_value(); });
  if (app.way == "read") {
    request.infer();
  } else {
    request.start_async();
    if (app.way == "callback") done.get_future().wait();
    request.wait();
  }
  if (app.way != "callback") print();
}
