// Parses the values of flags. On a bad value, each function throws an Error that names the flag.
#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "twinrun/tensor.h"

namespace twinrun::cli {

// Splits [NAME=]VALUE at the last equals sign, so the name may hold one but the value may not.
std::pair<std::string, std::string> split_name(const std::string& text);

double number_from(const std::string& text, std::string_view flag, double low = -INFINITY, double high = INFINITY);
int64_t integer_from(const std::string& text, std::string_view flag, int64_t low, int64_t high);
size_t count_from(const std::string& text, std::string_view flag, int64_t low = 0);
uint64_t bytes_from(const std::string& text, std::string_view flag);
std::vector<double> numbers_from(const std::string& text, std::string_view flag);
std::string choice_from(const std::string& text, std::string_view flag, const std::vector<std::string>& choices);
Shape shape_from(const std::string& text, std::string_view flag);
DType dtype_from(const std::string& text, std::string_view flag);
Precision precision_from(const std::string& text, std::string_view flag);

}  // namespace twinrun::cli
