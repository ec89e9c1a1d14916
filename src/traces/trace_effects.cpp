#include "traces/trace_effects.h"

#include <algorithm>

namespace twinrun {
namespace {

double joint_effect(const std::vector<FaultyStep>& faults) {
  double joint = 0;
  for (const FaultyStep& fault : faults) joint = std::hypot(joint, fault.effect);
  return joint;
}

class EffectMeter {
 public:
  EffectMeter(const AlignmentTask& task, Tracer& tracer, const Tensors& inputs)
      : task_(task),
        tracer_(tracer),
        inputs_(inputs),
        padding_(inputs, false),
        precision_(std::max(task.rule.shown_precision(), Precision::fp32)) {}

  // The largest relative error among the outputs of a trace. `name` says which side's names it has.
  double error_of(const LayerTrace& trace, std::string Pair::* name) const {
    double error = 0;
    for (const Pair& pair : task_.outputs) {
      if (const Tensor* got = trace.find(traced_output(pair.*name)))
        error = std::max(error, error_against(traced_output(pair.reference), *got));
    }
    return error;
  }

  void measure(std::vector<FaultyStep>& faults) {
    std::ranges::stable_sort(faults, std::greater(), [](const FaultyStep& each) {
      return std::max(each.step->ratio / each.step->limit, each.clipping.error / policy::most_clipped_error);
    });
    faults.resize(std::min(faults.size(), policy::most_measured_steps));
    for (FaultyStep& fault : faults) {
      if (!noise_) noise_ = error_of(tracer_.run(inputs_, {}, make_rounding(precision_, task_.seed)), &Pair::reference);
      fault.effect = effect_of(fault);
      fault.output_ratio = fault.effect / std::max(*noise_, rounding_unit(precision_));
    }
    std::ranges::stable_sort(faults, std::greater(), &FaultyStep::effect);
  }

 private:
  // The largest relative error of the test side's outputs against those of a run of the reference.
  double test_error_against(const LayerTrace& reference) const {
    double error = 0;
    for (const Pair& pair : task_.outputs) {
      if (const Tensor* got = task_.test.find(traced_output(pair.test)))
        error = std::max(error, error_between(reference.find(traced_output(pair.reference)), *got));
    }
    return error;
  }

  double error_against(const std::string& output, const Tensor& got) const {
    return error_between(task_.reference.find(output), got);
  }

  double error_between(const Tensor* expected, const Tensor& got) const {
    // Below fp32, a class that changes says nothing of how large its cause was.
    if (expected == nullptr || (precision_ > Precision::fp32 && expected->dtype() != DType::float32)) return 0;
    if (expected->shape() != got.shape()) return INFINITY;
    const Statistics found = statistics(padding_.removed_from(*expected), padding_.removed_from(got));
    return found.nonfinite_unequal > 0 ? INFINITY : found.error_squares == 0 ? 0 : found.relative_l2();
  }

  // The reference's own tensor, with this fault's error and no other.
  static Tensor with_error(const FaultyStep& fault, const Tensor& clean) {
    if (fault.kind == StepFaultKind::clipping) return fault.clipping.within;
    const TraceStep& step = *fault.step;
    const bool is_overflow = fault.kind == StepFaultKind::overflowed && step.overflow;
    Tensor moved = copy(step.got);
    const std::span<float> values = moved.mutable_values<float>();
    for (size_t i = 0; i < values.size(); ++i) {
      const float own = clean.values<float>()[i];
      const float sum =
          own + (is_overflow ? step.overflow->values<float>()[i] : values[i] - step.expected.values<float>()[i]);
      // A sum that changes its sign would turn a later Log or Sqrt into NaN.
      if (std::isfinite(sum)) values[i] = std::min(values[i], own) >= 0 && sum < 0 ? 0 : sum;
    }
    return moved;
  }

  double effect_of(FaultyStep& fault) {
    const TraceStep& step = *fault.step;
    const std::string& name = step.counterpart.reference;
    const Tensor* clean = task_.reference.find(name);
    if (clean == nullptr || clean->shape() != step.got.shape() || step.expected.shape() != step.got.shape())
      return INFINITY;
    if (step.got.dtype() != DType::float32 || clean->dtype() != DType::float32) return error_against(name, step.got);
    if (step.is_output) return error_against(name, with_error(fault, *clean));
    try {
      const LayerTrace with_fault = tracer_.run(inputs_, {{name, with_error(fault, *clean)}});
      fault.is_harmful = test_error_against(with_fault) < test_error_against(task_.reference);
      return error_of(with_fault, &Pair::reference);
    } catch (const Error&) {
      return INFINITY;
    }
  }

  const AlignmentTask& task_;
  Tracer& tracer_;
  const Tensors& inputs_;
  Padding padding_;
  Precision precision_;
  std::optional<double> noise_;
};

}  // namespace

StepEffects weigh_steps(const std::vector<TraceStep>& steps, const AlignmentTask& task, Tracer& reference,
                        const Tensors& inputs, bool real_inputs) {
  EffectMeter meter(task, reference, inputs);
  StepEffects effects{.output_error = meter.error_of(task.test, &Pair::test)};
  for (const TraceStep& step : steps) {
    if (step.overflow) effects.slight_overflows.push_back({&step, StepFaultKind::overflowed});
    if (step.fails()) effects.faults.push_back({&step});
    // After a fault, one side's values may leave a range that is sound. So it must clip those of both.
    const Tensor* clean =
        real_inputs && !step.fails() && !step.is_output ? task.reference.find(step.counterpart.reference) : nullptr;
    if (const Clipping clipping = clean != nullptr ? clipping_of(step, *clean, task.test) : Clipping();
        clipping.is_much() && step.clips_much)
      effects.faults.push_back({&step, StepFaultKind::clipping, clipping});
  }
  meter.measure(effects.faults);
  meter.measure(effects.slight_overflows);
  const double whole = effects.output_error;
  if (!effects.slight_overflows.empty() && joint_effect(effects.slight_overflows) >= policy::main_fault_share * whole)
    std::ranges::move(std::exchange(effects.slight_overflows, {}), std::back_inserter(effects.faults));
  const bool is_main = joint_effect(effects.faults) >= policy::main_fault_share * whole;
  std::erase_if(effects.faults, [&](const FaultyStep& fault) {
    if (task.rule.shown_precision() <= Precision::fp32)
      return fault.output_ratio <= policy::harmless_culprit_share * policy::noise_limit;
    const bool is_gross = fault.step->ratio > policy::gross_step_error_in_limits * fault.step->limit ||
                          fault.clipping.error > policy::gross_clipped_error;
    const bool is_slight = fault.effect < policy::least_fault_share * whole;
    const bool is_fault = fault.effect > 0 && !is_slight && (is_main || is_gross);
    // A step that is far off may cost little on this sample, and much on another.
    if (!is_fault && fault.effect > 0 && (is_gross || !is_slight)) effects.lesser.push_back(fault);
    return !is_fault;
  });
  std::ranges::stable_sort(effects.faults, std::greater(), &FaultyStep::effect);
  return effects;
}

}  // namespace twinrun
