#include "apps/printed_results.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <ranges>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/rounding.h"
#include "core/text.h"
#include "core/text_file.h"
#include "diagnosis/causes/activation.h"
#include "formats/printing.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

constexpr std::string_view number_mark = "#";
// What Python and JSON put around numbers says nothing.
constexpr std::string_view idle_marks = "[](){},;:=|'\"";
constexpr std::array<std::string_view, 7> idle_words = {"tensor", "array", "np", "dtype", "float32", "float64", "."};
constexpr size_t most_quoted_bytes = 60;
constexpr size_t most_searched_results = 32;

struct PrintedNumber {
  double value = 0;
  bool is_whole = false;  // It has no point and no exponent.
};

// A result as its words, with a mark in the place of each number or array.
struct Printed {
  std::vector<std::string> words;
  std::vector<PrintedNumber> numbers;
  PrintedPrecision printing;
  std::vector<Shape> shapes;  // Of its arrays that have rows and columns.

  explicit Printed(const SampleResult& result) {
    for (std::string_view rest = result.text; !rest.empty();) rest.remove_prefix(take(rest));
    if (!numbers.empty())
      std::erase_if(words, [](const std::string& word) {
        return idle_marks.find(word) != idle_marks.npos || std::ranges::count(idle_words, word) > 0;
      });
    for (const auto& [name, array] : result.arrays) {
      words.emplace_back(number_mark);
      Shape shape = array.shape();
      std::erase(shape, 1);
      if (shape.size() > 1) shapes.push_back(shape);
      for (const double value : to_doubles(array)) numbers.push_back({value, !is_float(array.dtype())});
    }
    // How the numbers are grouped into lines and arrays does not matter either.
    words.erase(std::unique(words.begin(), words.end(),
                            [](const auto& a, const auto& b) { return a == number_mark && b == a; }),
                words.end());
  }

  double half_digit(double value) const { return printed_step(printing, value) / 2; }

 private:
  static bool is_in_word(char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || (c & 0x80) != 0;
  }

  // Returns how many bytes it has read.
  size_t take(std::string_view rest) {
    double value = 0;
    const char* end = std::from_chars(rest.data(), rest.data() + rest.size(), value).ptr;
    const std::string_view number = rest.substr(0, static_cast<size_t>(end - rest.data()));
    if (!number.empty() && (!std::isalpha(static_cast<unsigned char>(number.back())) || number.size() == rest.size() ||
                            !is_in_word(*end))) {
      numbers.push_back({value, number.find_first_not_of("-0123456789") == number.npos});
      words.emplace_back(number_mark);
      if (std::isfinite(value)) note_printing(printing, number);
      return number.size();
    }
    const auto length =
        std::max<size_t>(static_cast<size_t>(std::ranges::find_if_not(rest, is_in_word) - rest.begin()), 1);
    if (std::isspace(static_cast<unsigned char>(rest.front())) == 0) words.emplace_back(rest.substr(0, length));
    return length;
  }
};

double peak_of(const Printed& printed) {
  double peak = 0;
  for (const PrintedNumber& each : printed.numbers)
    peak = each.is_whole || !std::isfinite(each.value) ? peak : std::max(peak, std::abs(each.value));
  return peak;
}

// The place of the number that is furthest beyond its bound, if any is.
std::optional<size_t> worst_number(const Printed& reference, const Printed& test, Precision precision) {
  const double share = std::max(policy::most_result_error, policy::noise_limit * rounding_unit(precision));
  const double peak = peak_of(reference);
  std::optional<size_t> worst;
  double largest = 1;
  for (size_t i = 0; i < reference.numbers.size(); ++i) {
    const PrintedNumber& a = reference.numbers[i];
    const PrintedNumber& b = test.numbers[i];
    if (a.value == b.value || (std::isnan(a.value) && std::isnan(b.value))) continue;
    // A number without a point may have been cut to a whole one, which is no mere printing.
    const auto printing = [&](const Printed& side, const PrintedNumber& number) {
      const double half = side.half_digit(number.value);
      return number.is_whole ? std::min(half, policy::most_whole_printing_share * std::abs(number.value)) : half;
    };
    const double bound = a.is_whole && b.is_whole
                             ? 0
                             : printing(reference, a) + printing(test, b) + share * (std::abs(a.value) + peak / 10);
    const double ratio = std::isfinite(a.value - b.value) ? std::abs(a.value - b.value) / bound : INFINITY;
    if (ratio > largest) std::tie(worst, largest) = std::pair(i, ratio);
  }
  return worst;
}

// Empty if they agree.
std::string printed_difference(const Printed& reference, const Printed& test, Precision precision) {
  if (reference.words != test.words) {
    const auto [theirs, ours] = std::ranges::mismatch(reference.words, test.words);
    const auto word = [](const auto& at, const std::vector<std::string>& words) {
      return at == words.end()    ? "nothing"
             : *at == number_mark ? "a number"
                                  : "'" + shortened(*at, most_quoted_bytes) + "'";
    };
    return fmt::format("the app has {} where the reference has {}", word(ours, test.words),
                       word(theirs, reference.words));
  }
  if (reference.numbers.size() != test.numbers.size())
    return fmt::format("the app gives {}, and the reference {}", counted(test.numbers.size(), "number"),
                       reference.numbers.size());
  if (const auto [theirs, ours] = std::ranges::mismatch(reference.shapes, test.shapes);
      reference.shapes.size() == test.shapes.size() && ours != test.shapes.end())
    return fmt::format("the app gives an array of {}, and the reference of {}", shape_text(*ours), shape_text(*theirs));
  const auto worst = worst_number(reference, test, precision);
  return worst ? fmt::format("number {} is {:.6g} in the app, and {:.6g} in the reference", *worst + 1,
                             test.numbers[*worst].value, reference.numbers[*worst].value)
               : "";
}

bool can_be_quoted(const SampleResult& result) {
  return !result.text.empty() && result.text.size() <= most_quoted_bytes && result.arrays.empty();
}

// Whether the numbers are all among the values, and have their largest. So a list of the best few counts too.
bool are_drawn_from(const Printed& printed, const Tensor& tensor) {
  std::vector<double> values = to_doubles(tensor);
  if (std::ranges::any_of(values, [](double value) { return std::isnan(value); })) return false;
  std::ranges::sort(values);
  const double peak = peak_of(printed);
  bool has_largest = false;
  for (const PrintedNumber& each : printed.numbers) {
    if (each.is_whole) continue;
    const double bound =
        printed.half_digit(each.value) + policy::most_result_error * (std::abs(each.value) + peak / 10);
    const auto above = std::ranges::lower_bound(values, each.value - bound);
    if (above == values.end() || !(*above <= each.value + bound)) return false;
    has_largest = has_largest || each.value + bound >= values.back();
  }
  return has_largest;
}

// The names of the functions that give these numbers from one of the outputs.
std::vector<std::string> functions_behind(const Printed& printed, const Tensors& outputs) {
  std::vector<std::string> names;
  for (const NamedTensor& output : outputs) {
    if (output.tensor.size() == 0 || !is_float(output.tensor.dtype())) continue;
    if (are_drawn_from(printed, output.tensor)) names.emplace_back("the network's outputs as they are");
    for (const Activation& activation : activations_for(output.tensor.shape())) {
      const Tensor once = activation.apply(output.tensor);
      if (are_drawn_from(printed, once)) names.push_back("their " + activation.name);
      if (activation.low == 0 && are_drawn_from(printed, activation.apply(once)))
        names.push_back("their " + activation.name + ", taken twice");
    }
  }
  return names;
}

// A program that reads a whole folder does not say which input a call is for. Then the reference's numbers tell.
std::optional<std::string> input_behind(const std::string& name, const Tensors& outputs,
                                        const ProgramResults& reference) {
  if (reference.contains(name)) return name;
  for (const auto& [input, result] : reference | std::views::take(most_searched_results)) {
    if (!functions_behind(Printed(result), outputs).empty()) return input;
  }
  return std::nullopt;
}

std::optional<Cause> activation_behind(const std::array<const ProgramResults*, 2>& sides,
                                       const std::map<std::string, Tensors>& outputs) {
  std::array<std::optional<std::vector<std::string>>, 2> names;
  for (const auto& [call, tensors] : outputs) {
    const auto input = input_behind(call, tensors, *sides[0]);
    for (size_t side = 0; side < 2 && input; ++side) {
      const std::vector<std::string> found = functions_behind(Printed(sides[side]->at(*input)), tensors);
      names[side] = names[side].value_or(found);
      std::erase_if(*names[side], [&](const std::string& name) { return std::ranges::count(found, name) == 0; });
    }
  }
  if (!names[0] || names[0]->empty() || names[1]->empty() ||
      std::ranges::find_first_of(*names[0], *names[1]) != names[0]->end())
    return std::nullopt;
  const auto text = [](const std::string& name) {
    return name.starts_with("their ") ? "the outputs' " + name.substr(6) : name;
  };
  return to_result(
      {CauseKind::activation,
       fmt::format("the app gives {}, and the reference {}", text(names[1]->front()), text(names[0]->front())),
       "Apply the activation once, in the model or after it."});
}

std::optional<Cause> factor_between(const ProgramResults& reference, const ProgramResults& test) {
  std::optional<double> factor;
  std::set<double> distinct;
  for (const auto& [name, result] : reference) {
    const Printed theirs(result);
    Printed ours(test.at(name));
    if (theirs.words != ours.words || theirs.shapes != ours.shapes || theirs.numbers.size() != ours.numbers.size())
      return std::nullopt;
    factor = factor.value_or(peak_of(ours) / peak_of(theirs));
    if (!std::isnormal(*factor)) return std::nullopt;
    ours.printing.scale /= *factor;
    for (PrintedNumber& each : ours.numbers) {
      if (!each.is_whole) distinct.insert(each.value /= *factor);
    }
    if (worst_number(theirs, ours, Precision::fp32)) return std::nullopt;
  }
  if (distinct.size() < policy::fewest_values_that_vary) return std::nullopt;
  return to_result({CauseKind::output_scale, fmt::format("the app's numbers are {:.4g} times the reference's", *factor),
                    "Look for a scaling that only one side does."});
}

}  // namespace

ResultDifference compare_printed(const ProgramResults& reference, const ProgramResults& test, Precision precision) {
  ResultDifference difference;
  size_t differing = 0;
  bool has_any = false;
  for (const auto& [name, result] : reference) {
    const Printed theirs(result);
    const Printed ours(test.at(name));
    has_any = has_any || !theirs.words.empty() || !ours.words.empty();
    difference.is_fine = difference.is_fine || peak_of(theirs) > 0;
    std::string text = printed_difference(theirs, ours, precision);
    if (text.empty() || differing++ > 0) continue;
    if (can_be_quoted(result) && can_be_quoted(test.at(name)))
      text =
          fmt::format("the app gives {:?}, and the reference {:?}", trimmed(test.at(name).text), trimmed(result.text));
    difference.clause = name.empty() ? text : fmt::format("for {}, {}", name, text);
  }
  if (!has_any) return {Verdict::inconclusive, "neither program gives a result"};
  if (differing == 0) {
    difference.clause = reference.size() == 1
                            ? "both give the same result"
                            : fmt::format("both give the same results for {} inputs", reference.size());
    return difference;
  }
  difference.verdict = Verdict::mismatch;
  difference.extent =
      reference.size() > 1 ? fmt::format("{} of {} results differ", differing, reference.size()) : "the result differs";
  if (reference.size() > 1) difference.clause = difference.extent + ": " + difference.clause;
  return difference;
}

std::vector<Cause> printed_causes(const ProgramResults& reference, const ProgramResults& test,
                                  const std::map<std::string, Tensors>& outputs) {
  auto cause = activation_behind({&reference, &test}, outputs);
  if (!cause) cause = factor_between(reference, test);
  return cause ? std::vector{*cause} : std::vector<Cause>();
}

}  // namespace twinrun
