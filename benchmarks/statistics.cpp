// The speed of statistics() beside a plain read of the same two buffers, on one thread.
#include "metrics/statistics.h"

#include <algorithm>
#include <chrono>
#include <vector>

#include <fmt/format.h>

#include "core/random.h"

namespace twinrun {
namespace {

#if defined(__x86_64__)
[[gnu::target_clones("avx512f", "avx2", "default")]]
#endif
uint32_t read_both(const uint32_t* a, const uint32_t* b, size_t count) {
  uint32_t mixed = 0;
  for (size_t i = 0; i < count; ++i) mixed ^= a[i] ^ b[i];
  return mixed;
}

template <typename Work>
double seconds(Work work) {
  const auto start = std::chrono::steady_clock::now();
  [[maybe_unused]] const volatile auto kept = work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

void measure(int64_t count) {
  Tensor reference = Tensor::empty(DType::float32, {count});
  Tensor test = Tensor::empty(DType::float32, {count});
  Random random(0);
  for (size_t i = 0; i < reference.size(); ++i) {
    reference.mutable_values<float>()[i] = static_cast<float>(random.uniform() - 0.5);
    test.mutable_values<float>()[i] = reference.values<float>()[i] + static_cast<float>(random.uniform() * 1e-6);
  }
  std::vector<double> reads;
  std::vector<double> passes;
  for (int round = 0; round < 21; ++round) {
    reads.push_back(seconds(
        [&] { return read_both(reference.values<uint32_t>().data(), test.values<uint32_t>().data(), test.size()); }));
    passes.push_back(seconds([&] { return statistics(reference, test, {.atol = 1e-6}).error_squares; }));
  }
  const double gigabytes = 2e-9 * static_cast<double>(test.nbytes());
  fmt::print("2 x {:3} MiB: plain read {:.1f} GB/s, statistics {:.1f} GB/s, {:.0f}% (target: 60%)\n",
             test.nbytes() >> 20, gigabytes / median(reads), gigabytes / median(passes),
             100 * median(reads) / median(passes));
}

}  // namespace
}  // namespace twinrun

int main() {
  for (const int64_t count : {1 << 24, 1 << 26}) twinrun::measure(count);
}
