// A program on ONNX Runtime's C API. It is built twice: linked, and with LIBRARY naming the file to dlopen.
#include <future>
#include <iterator>
#include <thread>
#include <vector>

#include <dlfcn.h>
#include <onnxruntime_c_api.h>

#include "plugins/app.h"

namespace {

void check(OrtStatus* status) {
  if (status != nullptr) std::abort();
}

const OrtApi* open_api() {
#ifdef LIBRARY
  return reinterpret_cast<decltype(&OrtGetApiBase)>(dlsym(dlopen(LIBRARY, RTLD_NOW), "OrtGetApiBase"))()->GetApi(16);
#else
  return OrtGetApiBase()->GetApi(16);
#endif
}

OrtValue* tensor_of(const OrtApi* ort, float* data, int64_t count) {
  OrtMemoryInfo* cpu = nullptr;
  check(ort->CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &cpu));
  const std::array<int64_t, 2> shape = {1, count};
  OrtValue* value = nullptr;
  check(ort->CreateTensorWithDataAsOrtValue(cpu, data, static_cast<size_t>(count) * sizeof(float), shape.data(), 2,
                                            ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &value));
  return value;
}

}  // namespace

int main(int argc, char** argv) {
  App app(argc, argv);
  const OrtApi* ort = open_api();
  OrtEnv* env = nullptr;
  OrtSessionOptions* options = nullptr;
  OrtSession* session = nullptr;
  check(ort->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "app", &env));
  check(ort->CreateSessionOptions(&options));
  check(ort->SetIntraOpNumThreads(options, 2));
  std::ifstream file(app.model, std::ios::binary);
  const std::vector<char> bytes(std::istreambuf_iterator<char>(file), {});
  check(app.way == "memory" ? ort->CreateSessionFromArray(env, bytes.data(), bytes.size(), options, &session)
                            : ort->CreateSession(env, app.model, options, &session));
  std::array<float, 8> buffer{};
  std::array<float, 4> results{};
  const OrtValue* input = tensor_of(ort, buffer.data(), 8);
  OrtValue* output = tensor_of(ort, results.data(), 4);
  const char* input_name = "x";
  const char* output_name = "y";
  OrtIoBinding* binding = nullptr;
  check(ort->CreateIoBinding(session, &binding));
  check(ort->BindInput(binding, input_name, input));
  check(ort->BindOutput(binding, output_name, output));
  const auto run = [&] { check(ort->Run(session, nullptr, &input_name, &input, 1, &output_name, 1, &output)); };
  if (app.way == "warm") run();
  buffer = app.input;
  if (app.way == "binding") {
    check(ort->RunWithBinding(session, nullptr, binding));
  } else if (app.way == "async") {
    std::promise<void> done;
    const auto ended = [](void* promise, OrtValue**, size_t, OrtStatusPtr) {
      static_cast<std::promise<void>*>(promise)->set_value();
    };
    check(ort->RunAsync(session, nullptr, &input_name, &input, 1, &output_name, 1, &output, ended, &done));
    done.get_future().wait();
  } else {
    std::thread(run).join();
  }
  app.print(results.data());
  ort->ReleaseIoBinding(binding);
  ort->ReleaseSession(session);
}
