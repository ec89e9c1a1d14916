#include "metrics/float_block.h"

#include <cmath>

// Highway compiles this file once for each instruction set, and picks one at run time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "metrics/float_block.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace twinrun::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

BlockSums sum_block(const float* HWY_RESTRICT reference, const float* HWY_RESTRICT test, size_t count, float atol,
                    float rtol) {
  const hn::CappedTag<float, float_block_multiple> floats;
  const hn::Half<decltype(floats)> half;
  const hn::Rebind<double, decltype(half)> doubles;
  const size_t lanes = hn::Lanes(floats);
  auto error_squares = hn::Zero(doubles);
  auto reference_squares = error_squares;
  auto test_squares = error_squares;
  auto max_abs = hn::Zero(floats);
  auto max_rel = max_abs;
  auto low = hn::Set(floats, INFINITY);
  auto high = hn::Neg(low);
  size_t out_of_bounds = 0;
  for (size_t i = 0; i < count; i += lanes) {
    const auto r = hn::LoadU(floats, reference + i);
    const auto error = hn::AbsDiff(hn::LoadU(floats, test + i), r);
    const auto magnitude = hn::Abs(r);
    max_abs = hn::Max(max_abs, error);
    max_rel = hn::Max(max_rel, hn::IfThenZeroElse(hn::Eq(magnitude, hn::Zero(floats)), hn::Div(error, magnitude)));
    low = hn::Min(low, r);
    high = hn::Max(high, r);
    out_of_bounds +=
        hn::CountTrue(floats, hn::Gt(error, hn::MulAdd(hn::Set(floats, rtol), magnitude, hn::Set(floats, atol))));

    const auto r0 = hn::PromoteTo(doubles, hn::LoadU(half, reference + i));
    const auto r1 = hn::PromoteTo(doubles, hn::LoadU(half, reference + i + lanes / 2));
    const auto t0 = hn::PromoteTo(doubles, hn::LoadU(half, test + i));
    const auto t1 = hn::PromoteTo(doubles, hn::LoadU(half, test + i + lanes / 2));
    const auto e0 = hn::Sub(t0, r0);
    const auto e1 = hn::Sub(t1, r1);
    error_squares = hn::MulAdd(e1, e1, hn::MulAdd(e0, e0, error_squares));
    reference_squares = hn::MulAdd(r1, r1, hn::MulAdd(r0, r0, reference_squares));
    test_squares = hn::MulAdd(t1, t1, hn::MulAdd(t0, t0, test_squares));
  }
  return {hn::ReduceSum(doubles, error_squares), hn::ReduceSum(doubles, reference_squares),
          hn::ReduceSum(doubles, test_squares),  hn::ReduceMax(floats, max_abs),
          hn::ReduceMax(floats, max_rel),        hn::ReduceMin(floats, low),
          hn::ReduceMax(floats, high),           out_of_bounds};
}

}  // namespace twinrun::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun {

HWY_EXPORT(sum_block);

BlockSums sum_float_block(const float* reference, const float* test, size_t count, float atol, float rtol) {
  return HWY_DYNAMIC_DISPATCH(sum_block)(reference, test, count, atol, rtol);
}

}  // namespace twinrun
#endif
