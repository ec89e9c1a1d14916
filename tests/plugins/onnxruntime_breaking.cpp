// The library that REAL_ONNXRUNTIME names, with one run that breaks down. Each run appends a line to the file "runs":
// this library's folder, whether the run is perturbed, and how many inputs and outputs it has. BREAK_AT is such a line,
// BREAK_AFTER the number of equal lines before the run that breaks, and BREAK_HOW is throw, crash or hang.
#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <span>
#include <string>

#include <dlfcn.h>
#include <fcntl.h>
#include <onnxruntime_c_api.h>
#include <sys/file.h>
#include <unistd.h>

namespace {

OrtApi api;
const OrtApi* real_api = nullptr;

const OrtApiBase* real_base() {
  void* real = dlopen(std::getenv("REAL_ONNXRUNTIME"), RTLD_NOW);
  return reinterpret_cast<decltype(&OrtGetApiBase)>(dlsym(real, "OrtGetApiBase"))();
}

std::string line_of(std::span<const char* const> inputs, size_t outputs) {
  Dl_info library;
  dladdr(&api, &library);
  const bool is_perturbed = std::ranges::count(inputs, std::string("twinrun.noise")) > 0;
  return std::filesystem::path(library.dli_fname).parent_path().filename().string() +
         (is_perturbed ? " perturbed " : " plain ") + std::to_string(inputs.size()) + " " + std::to_string(outputs);
}

// Returns how many equal lines the file had.
int append(const std::string& line) {
  const int lock = open("runs", O_CREAT | O_RDWR, S_IRWXU);
  flock(lock, LOCK_EX);
  int count = 0;
  std::ifstream file("runs");
  for (std::string each; std::getline(file, each);) count += each == line ? 1 : 0;
  std::ofstream("runs", std::ios::app) << line << "\n";
  close(lock);
  return count;
}

// NOLINTNEXTLINE(readability-function-size): these are ONNX Runtime's parameters.
OrtStatus* run(OrtSession* session, const OrtRunOptions* options, const char* const* input_names,
               const OrtValue* const* inputs, size_t input_count, const char* const* output_names, size_t output_count,
               OrtValue** outputs) noexcept {
  const std::string line = line_of({input_names, input_count}, output_count);
  const int before = append(line);
  const char* place = std::getenv("BREAK_AT");
  if (place == nullptr || place != line || std::to_string(before) != std::getenv("BREAK_AFTER"))
    return real_api->Run(session, options, input_names, inputs, input_count, output_names, output_count, outputs);
  const std::string how = std::getenv("BREAK_HOW");
  if (how == "crash") raise(SIGSEGV);
  if (how == "hang") pause();
  return api.CreateStatus(ORT_FAIL, "it broke to order");
}

const OrtApi* get_api(uint32_t version) noexcept {
  real_api = real_base()->GetApi(version);
  api = *real_api;
  api.Run = run;
  return &api;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): this is ONNX Runtime's name.
const OrtApiBase* OrtGetApiBase() noexcept {
  static const OrtApiBase base{get_api, real_base()->GetVersionString};
  return &base;
}
