#include "passes/adaptation.h"

#include <algorithm>
#include <numeric>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"
#include "data/binding.h"
#include "model/format.h"
#include "verdict/pairing.h"

namespace twinrun {
namespace {

double distance_of(const Tensor& reference, const Tensor& test) {
  if (reference.shape() != test.shape()) return INFINITY;
  const Statistics found = statistics(reference, test);
  if (found.nonfinite_unequal > 0) return policy::largest_ranked_relative_error;
  return found.error_squares == 0 ? 0 : std::min(found.relative_l2(), policy::largest_ranked_relative_error);
}

// The values overrule the likeliest choice only if another is clearly right.
bool is_clearly_closer(double distance, double usual) {
  return distance < policy::largest_adapted_error && distance * policy::adaptation_margin < usual;
}

struct OutputFit {
  PortSource source;
  double distance = INFINITY;
};

OutputFit fit_output(const Tensor& reference, const Tensors& test, size_t index, const OutputFreedom& freedom) {
  const Tensor& tensor = test[index].tensor;
  std::vector<LayoutChange> changes = changes_that_fit(tensor.shape(), port_of({"", reference}));
  const auto stays = [](const LayoutChange& change) { return change.move == ChannelMove::none; };
  if (!freedom.may_move || (!freedom.may_guess && std::ranges::any_of(changes, stays)))
    std::erase_if(changes, std::not_fn(stays));
  if (freedom.prefers_moved) {
    std::ranges::stable_partition(changes, std::not_fn(stays));
    // Converters move the channels last, so an output's go back first.
    std::ranges::stable_partition(changes, [](const LayoutChange& each) { return each.move == ChannelMove::to_first; });
  }
  OutputFit best{{index}};
  for (const LayoutChange& change : changes) {
    const double distance = distance_of(reference, change.applied_to(tensor));
    if (&change == &changes.front() || is_clearly_closer(distance, best.distance))
      best = {{index, change, changes.size() > 1}, distance};
  }
  return best;
}

// Pairs that go by position are tried in other orders, by swapping two at a time.
void reorder(std::vector<OutputFit>& fits, const std::vector<size_t>& places,
             const std::function<OutputFit(size_t place, size_t index)>& fit) {
  for (const size_t place : places) {
    for (const size_t other : places) {
      const OutputFit swapped = fit(place, fits[other].source.index);
      const OutputFit in_return = fit(other, fits[place].source.index);
      const bool by_shape = std::isinf(fits[place].distance) && std::isfinite(swapped.distance);
      const bool by_values = is_clearly_closer(swapped.distance, fits[place].distance) &&
                             is_clearly_closer(swapped.distance, fits[other].distance);
      if (other == place || !(by_values || (by_shape && (other > place || std::isinf(fits[other].distance))))) continue;
      const bool is_guessed = !by_shape;
      fits[place] = swapped;
      fits[other] = in_return;
      fits[place].source.by_values = fits[place].source.by_values || is_guessed;
    }
  }
}

std::string change_text(const Tensor& before, const Tensor& after, const PortSource& source) {
  const char* move = source.change.move == ChannelMove::to_last    ? ", with the channels moved last"
                     : source.change.move == ChannelMove::to_first ? ", with the channels moved first"
                                                                   : "";
  if (before.shape() == after.shape() && before.dtype() == after.dtype() && source.change.move == ChannelMove::none)
    return source.by_values ? "kept its layout" : "";
  return fmt::format("went from {} to {}{}", type_text(before), type_text(after), move);
}

constexpr const char* values_decided = " Names and shapes could not tell, so the values decided.";

// Finds the adaptation of one test side on one sample.
class Adapter {
 public:
  Adapter(PendingSide& test, const Tensors& inputs, const Tensors& expected, const Criteria& criteria)
      : test_(test),
        inputs_(inputs),
        expected_(expected),
        criteria_(criteria),
        side_(test.runner->side()),
        may_reorder_(side_.backend->capabilities().may_reorder_ports),
        ports_(test.runner->signature().value_or(Signature()).ports),
        ways_(ways_to_feed(inputs, ports_, may_reorder_)) {}

  void run() {
    if (ways_.empty()) return;
    // OpenVINO's converter changes no layout unless it is asked to, so an IR whose inputs fit is taken as it is.
    if (!may_reorder_ && is_declared() && !moves(ways_.front())) ways_.resize(1);
    // A faulty model is far off in every layout, so the values cannot always tell. The file's own layers can.
    if (test_.runner->info().settings.contains("file.layout")) std::ranges::stable_partition(ways_, moves);
    std::optional<Trial> best = attempt(ways_.front(), *test_.runner);
    const bool needs_reload = !best;
    for (size_t i = 1;
         i < ways_.size() && (is_declared() || !best || best->distance > policy::largest_unquestioned_error); ++i) {
      // A runtime may crash on inputs of a wrong shape, so the side's own session is spared.
      std::optional<Runner> spare;
      const auto trial = attempt(ways_[i], is_declared() && !needs_reload ? *test_.runner : spare.emplace(side_));
      if (trial && is_clearly_closer(trial->distance, best ? best->distance : INFINITY)) best = trial;
    }
    if (needs_reload) test_.load();
    if (!best || !test_.runner) return;
    for (const auto& runner : {test_.runner, test_.rerun}) {
      if (runner) runner->adapt_by(best->adaptation);
    }
    add_notes(*best);
  }

 private:
  struct Trial {
    Adaptation adaptation;
    Tensors outputs;
    double distance = 0;
  };

  bool is_declared() const {
    return std::ranges::all_of(ports_, [](const Port& port) { return port.axes.has_value(); });
  }

  static bool moves(const PortSources& way) {
    return std::ranges::any_of(way, [](const PortSource& each) { return each.change.move != ChannelMove::none; });
  }

  // An input that could have had its channels moved, and has not, shows that the converter moves none.
  bool keeps_channels(const PortSources& way) const {
    return !moves(way) && std::ranges::any_of(way, [&](const PortSource& each) {
      const Shape& shape = inputs_[each.index].tensor.shape();
      return LayoutChange{.move = ChannelMove::to_last}.shape_after(shape).value_or(shape) != shape;
    });
  }

  std::optional<Trial> attempt(const PortSources& way, Runner& runner) const {
    Trial trial{{way}};
    runner.adapt_by(trial.adaptation);
    try {
      trial.outputs = runner.run(inputs_);
    } catch (const Error&) {
      return std::nullopt;  // If no way works, the check itself reports the failure.
    }
    const bool may_move = may_reorder_ || moves(way);
    trial.adaptation.outputs = fit_outputs(expected_, trial.outputs, criteria_,
                                           {may_move, may_move && !keeps_channels(way), moves(way), may_reorder_});
    const Tensors got = gathered(trial.outputs, trial.adaptation.outputs);
    for (const Pair& pair : pair_outputs(names_of(expected_), names_of(got), criteria_).pairs)
      trial.distance = std::max(trial.distance, distance_of(at(expected_, pair.reference), at(got, pair.test)));
    return trial;
  }

  void add_notes(const Trial& trial) const {
    const Tensors fed = test_.runner->adapted(inputs_);
    for (size_t i = 0; i < fed.size(); ++i) {
      const PortSource& source = trial.adaptation.inputs[i];
      const auto differs = [&](const PortSources& way) {
        return way[i].index != source.index || way[i].change.move != source.change.move ||
               way[i].change.batch != source.change.batch;
      };
      const bool by_values = is_declared() ? std::ranges::any_of(ways_, differs) : differs(ways_.front());
      const NamedTensor& given = inputs_[source.index];
      std::string text = change_text(given.tensor, fed[i].tensor, source);
      if (given.name != fed[i].name && fed.size() > 1 && (source.index != i || by_values))
        text = fmt::format("is the sample's '{}'{}{}", given.name, text.empty() ? "" : ", and ", text);
      if (text.empty() && by_values) text = "kept its layout";
      if (!text.empty())
        test_.notes.push_back(fmt::format("Input '{}' {}.{}", fed[i].name, text, by_values ? values_decided : ""));
    }
    std::ranges::move(notes_on_outputs(trial.outputs, trial.adaptation.outputs), std::back_inserter(test_.notes));
  }

  PendingSide& test_;
  const Tensors& inputs_;
  const Tensors& expected_;
  const Criteria& criteria_;
  ModelOnBackend side_;
  bool may_reorder_;
  std::vector<Port> ports_;
  std::vector<PortSources> ways_;
};

std::optional<Tensors> outputs_on_first(Runner& reference, const Samples& samples) {
  try {
    return reference.run(samples.at(0).tensors);
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

PortSources fit_outputs(const Tensors& reference, const Tensors& test, const Criteria& criteria,
                        const OutputFreedom& freedom) {
  const std::vector<std::string> names = names_of(test);
  std::vector<OutputFit> fits;
  for (size_t i = 0; i < test.size(); ++i) fits.push_back({{i}});
  std::map<size_t, std::string> partners;
  std::vector<size_t> by_position;
  for (const Pair& pair : pair_outputs(names_of(reference), names, criteria).pairs) {
    const auto place = static_cast<size_t>(std::ranges::find(names, pair.test) - names.begin());
    partners[place] = pair.reference;
    if (pair.by == PairedBy::position) by_position.push_back(place);
  }
  const auto fit = [&](size_t place, size_t index) {
    return fit_output(at(reference, partners.at(place)), test, index, freedom);
  };
  for (const auto& [place, partner] : partners) fits[place] = fit(place, place);
  if (freedom.may_reorder && !are_numbered(names)) reorder(fits, by_position, fit);
  PortSources sources;
  std::ranges::transform(fits, std::back_inserter(sources), &OutputFit::source);
  return sources;
}

std::vector<std::string> notes_on_outputs(const Tensors& test, const PortSources& sources) {
  std::vector<std::string> notes;
  for (size_t place = 0; place < sources.size(); ++place) {
    const PortSource& source = sources[place];
    const auto& [name, tensor] = test[source.index];
    std::string text = change_text(tensor, source.change.applied_to(tensor), source);
    if (source.index != place)
      text =
          fmt::format("moved from place {} to {}{}{}", source.index + 1, place + 1, text.empty() ? "" : ", and ", text);
    if (!text.empty())
      notes.push_back(fmt::format("Output '{}' {}.{}", name, text, source.by_values ? values_decided : ""));
  }
  return notes;
}

Samples open_and_adapt(Sides& sides, const CompareOptions& options) {
  std::vector<Signature> signatures = signatures_of(sides);
  Runner& reference = *sides.front().runner;
  // scikit-learn takes rows in float64, and the narrowing of those is a part of what its export does.
  if (has_format(reference.side().model, FormatKind::sklearn) && !signatures.empty()) {
    for (Port& port : signatures.emplace_back(Signature{signatures.front().ports}).ports) {
      if (port.dtype == DType::float32) port.dtype = DType::float64;
    }
  }
  Samples samples = open_inputs(options.inputs, signatures, options.settings.seed);
  const auto needs_adapting = [&](const PendingSide& each) {
    return each.runner && each.runner->side().is_converted() && !same_model(reference.side(), each.runner->side());
  };
  if (std::ranges::none_of(sides, needs_adapting)) return samples;
  std::optional<Tensors> expected = outputs_on_first(reference, samples);
  if (!expected) {
    // The samples may have been made for a test side that has its channels last.
    for (Signature& each : signatures) {
      if (each.is_converted) each.ports = with_channels_first(each.ports);
    }
    Samples others = open_inputs(options.inputs, signatures, options.settings.seed);
    expected = outputs_on_first(reference, others);
    if (!expected) return samples;
    samples = std::move(others);
  }
  const Tensors inputs = samples.at(0).tensors;
  for (PendingSide& test : sides) {
    if (needs_adapting(test)) Adapter(test, inputs, *expected, options.criteria).run();
  }
  return samples;
}

}  // namespace twinrun
