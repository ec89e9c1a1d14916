// Reads YAML into a tree that remembers where each value stood, so that every error can name a file and a line.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "core/file.h"

namespace twinrun {

// One value of a YAML document, with its key: a scalar, a list or a map.
class Setting {
 public:
  // `source` names the text in errors. Relative paths in it start from `folder`.
  static Setting parse(const std::string& text, const std::string& source, const fs::path& folder);
  static Setting load(const fs::path& path);

  const std::string& key() const { return key_; }
  bool is_map() const { return kind_ == Kind::map; }
  bool is_scalar() const { return kind_ == Kind::scalar; }
  [[noreturn]] void fail(const std::string& problem) const;

  // Each of these getters throws if the value is of another kind.
  const std::string& text() const;
  bool flag() const;
  double number(double low, double high) const;  // Also a fraction, as in 1/255.
  int64_t integer(int64_t low, int64_t high = INT32_MAX) const;
  std::vector<double> numbers() const;  // A list, one number, or text such as "(1, 2, 3)".
  fs::path path() const;                // A URL stays as it is.
  // The value's index in `choices`, which must be in lower case. The value's own case does not matter.
  size_t choice(const std::vector<std::string>& choices) const;

  // The items of a list. Any other value is treated as a list of one item.
  std::vector<Setting> items() const;
  const std::vector<Setting>& entries() const;
  // Null if the map has no such key.
  const Setting* find(std::string_view key) const;
  const Setting& at(std::string_view key) const;

  struct Key {
    std::string name;
    std::function<void(const Setting&)> take;  // If empty, the key is allowed but is read elsewhere.
  };
  // Passes each entry of a map to the `take` of its key. An unknown key is an error that suggests the nearest known
  // one.
  void read(const std::vector<Key>& keys) const;

 private:
  friend class SettingBuilder;
  enum class Kind { none, scalar, list, map };

  Kind kind_ = Kind::none;
  std::string place_;
  std::string key_;  // An item of a list has the key of that list.
  std::string text_;
  fs::path folder_;
  std::vector<Setting> children_;
};

// Quotes and escapes the text, so that YAML reads it back unchanged.
std::string yaml_text(const std::string& text);

}  // namespace twinrun
