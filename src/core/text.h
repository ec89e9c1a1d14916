// Formats and parses numbers, shapes and lists as people write them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "twinrun/tensor.h"

namespace twinrun {

std::string shape_text(const Shape& shape);
// As in "float32[1,3]".
std::string type_text(const Tensor& tensor);
// As in "0.8", "12.0", "40,000" or "3.1e+09".
std::string ratio_text(double ratio);
std::string percent_text(double share);
std::string bytes_text(uint64_t bytes);
// "1 sample", "8 samples".
std::string counted(size_t count, std::string_view noun);
// Splits at every character that is in `separators`. Empty parts are kept.
std::vector<std::string> split(const std::string& text, std::string_view separators);
std::string join(const std::vector<std::string>& parts, std::string_view separator);
// "'a', 'b'"; a long list is cut short, and an empty one is "none".
std::string quoted_list(const std::vector<std::string>& names);
// The choice with the smallest edit distance to the word. `choices` must not be empty.
std::string nearest(std::string_view word, const std::vector<std::string>& choices);
std::string lowercase(std::string text);
std::string uppercase(std::string text);
// Runs of digits are compared as numbers, so that sample_2 comes before sample_10.
bool natural_less(std::string_view a, std::string_view b);
// The whole text must be a number.
std::optional<double> parse_double(std::string_view text);
std::optional<int64_t> parse_integer(std::string_view text);
// Parses a size such as "512M", "1.5 GB" or "2GiB". Only "0" needs no unit.
std::optional<uint64_t> parse_bytes(std::string_view text);
// Quotes the word if a shell would otherwise split or expand it.
std::string shell_quoted(const std::string& word);
std::string shell_command(const std::vector<std::string>& words);
// If the text is longer than `most_bytes`, cuts it between two UTF-8 characters and appends "...".
std::string shortened(const std::string& text, size_t most_bytes);
std::string first_line(const std::string& text, size_t most_bytes);

}  // namespace twinrun
