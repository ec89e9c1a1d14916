#include "formats/yaml.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <sstream>

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/text.h"
#include "core/text_file.h"
#include "core/url.h"

namespace twinrun {

// Copies yaml-cpp's tree into Settings, within limits on its size and depth.
class SettingBuilder {
 public:
  SettingBuilder(const std::string& source, const fs::path& folder, size_t bytes)
      : source_(source), folder_(folder), most_nodes_(most_added_values + bytes / 2) {}

  Setting build(const YAML::Node& node, const std::string& key, int line, int depth) {
    // An alias is copied wherever it is used and may even contain itself, so a small file can expand without bound. A
    // long string counts as several values.
    nodes_ += 1 + (key.size() + (node.IsScalar() ? node.Scalar().size() : 0)) / bytes_per_value;
    if (nodes_ > most_nodes_ || depth > most_levels)
      fail_input("{} has more than 32 levels, or its aliases add more than 200,000 values", source_);
    Setting setting;
    setting.place_ = fmt::format("{}:{}", source_, line + 1);
    setting.key_ = key;
    setting.kind_ = node.IsMap()        ? Setting::Kind::map
                    : node.IsSequence() ? Setting::Kind::list
                    : node.IsScalar()   ? Setting::Kind::scalar
                                        : Setting::Kind::none;
    if (node.IsScalar()) std::tie(setting.text_, setting.folder_) = std::pair(node.Scalar(), folder_);
    std::set<std::string> keys;
    for (const auto& child : node) {
      if (node.IsSequence()) {
        setting.children_.push_back(build(child, key, child.Mark().line, depth + 1));
        continue;
      }
      Setting entry = build(child.second, child.first.Scalar(), child.first.Mark().line, depth + 1);
      if (!keys.insert(entry.key_).second) entry.fail("is given twice. Keep one");
      setting.children_.push_back(std::move(entry));
    }
    return setting;
  }

 private:
  static constexpr size_t most_added_values = 200'000;
  static constexpr size_t bytes_per_value = 256;
  static constexpr int most_levels = 32;

  const std::string& source_;
  const fs::path& folder_;
  size_t most_nodes_;
  size_t nodes_ = 0;
};

namespace {

std::optional<double> fraction_in(std::string_view text) {
  const size_t slash = text.find('/');
  const auto top = parse_double(trimmed(text.substr(0, slash)));
  const auto bottom = slash == text.npos ? 1 : parse_double(text.substr(slash + 1));
  return top && bottom && std::isfinite(*top / *bottom) ? std::optional(*top / *bottom) : std::nullopt;
}

// At a comma outside brackets, yaml-cpp reads an empty document and does not move on, so LoadAll would fill the memory.
class StallCheck : public YAML::EventHandler {
 public:
  void OnDocumentStart(const YAML::Mark& mark) override {
    if (std::exchange(last_start_, mark.pos) == mark.pos)
      throw YAML::ParserException(mark, "a stray character, such as a comma");
  }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark&, YAML::anchor_t) override {}
  void OnAlias(const YAML::Mark&, YAML::anchor_t) override {}
  void OnScalar(const YAML::Mark&, const std::string&, YAML::anchor_t, const std::string&) override {}
  void OnSequenceStart(const YAML::Mark&, const std::string&, YAML::anchor_t, YAML::EmitterStyle::value) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(const YAML::Mark&, const std::string&, YAML::anchor_t, YAML::EmitterStyle::value) override {}
  void OnMapEnd() override {}

 private:
  int last_start_ = -1;
};

std::vector<YAML::Node> documents_in(const std::string& text) {
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  for (StallCheck check; parser.HandleNextDocument(check);) continue;
  return YAML::LoadAll(text);
}

// Advice for the characters that typing, or pasting from a web page, often leaves in YAML.
const char* hint_for(const std::string& text) {
  if (text.find("```") != text.npos) return ". Take out the lines of ```";
  if (text.find("\xc2\xa0") != text.npos) return ". It has no-break spaces; type plain ones";
  return text.find('\t') != text.npos ? ". YAML is indented with spaces, not tabs" : "";
}

}  // namespace

Setting Setting::parse(const std::string& text, const std::string& source, const fs::path& folder) {
  try {
    // The parser knows LF and CRLF, but not CR alone.
    std::string lines = text;
    if (lines.find('\n') == lines.npos) std::ranges::replace(lines, '\r', '\n');
    std::vector<YAML::Node> documents = documents_in(lines);
    std::erase_if(documents, [](const YAML::Node& node) { return node.IsNull(); });
    if (documents.size() != 1 || !documents.front().IsMap())
      fail_input("{} should be one YAML document of lines such as 'key: value', with a space after the colon", source);
    return SettingBuilder(source, folder, text.size()).build(documents.front(), "", 0, 0);
  } catch (const YAML::Exception& error) {
    fail_input("{}:{}: not valid YAML: {}{}", source, error.mark.line + 1, error.msg, hint_for(text));
  }
}

std::string yaml_text(const std::string& text) {
  YAML::Emitter out;
  out << YAML::DoubleQuoted << text;
  return out.c_str();
}

Setting Setting::load(const fs::path& path) { return parse(read_text(path), path, path.parent_path()); }

void Setting::fail(const std::string& problem) const {
  fail_input("{}: {} {}", place_, key_.empty() ? "the file" : "'" + key_ + "'", problem);
}

const std::string& Setting::text() const {
  if (!is_scalar()) fail(kind_ == Kind::none ? "has no value" : "takes one value, and has a list or keys of its own");
  return text_;
}

bool Setting::flag() const { return choice({"false", "true", "no", "yes", "off", "on"}) % 2 == 1; }

double Setting::number(double low, double high) const {
  const auto value = fraction_in(text());
  if (!value || *value < low || *value > high)
    fail(fmt::format("is '{}'; it takes a number from {:g} to {:g}", text_, low, high));
  return *value;
}

int64_t Setting::integer(int64_t low, int64_t high) const {
  const auto value = parse_integer(text());
  if (!value || *value < low || *value > high)
    fail(fmt::format("is '{}'; it takes a whole number from {} to {}", text_, low, high));
  return *value;
}

std::vector<double> Setting::numbers() const {
  std::vector<double> values;
  for (const Setting& item : items()) {
    std::string text = item.text();
    std::erase_if(text, [](char c) { return c == '(' || c == ')'; });
    for (const std::string& part : split(text, ",")) {
      if (!fraction_in(part)) item.fail(fmt::format("has '{}' where a number was expected", part));
      values.push_back(*fraction_in(part));
    }
  }
  if (values.empty()) fail("has no numbers");
  return values;
}

fs::path Setting::path() const { return is_url(text()) ? fs::path(text()) : folder_ / text(); }

size_t Setting::choice(const std::vector<std::string>& choices) const {
  const auto found = std::ranges::find(choices, lowercase(text()));
  if (found == choices.end())
    fail(fmt::format("is '{}', which is not supported; it takes {}", text_, join(choices, ", ")));
  return static_cast<size_t>(found - choices.begin());
}

std::vector<Setting> Setting::items() const { return kind_ == Kind::list ? children_ : std::vector{*this}; }

const std::vector<Setting>& Setting::entries() const {
  if (!is_map()) fail("takes keys of its own, as in {key: value}");
  return children_;
}

const Setting* Setting::find(std::string_view key) const {
  const auto found = std::ranges::find(entries(), key, &Setting::key_);
  return found == children_.end() ? nullptr : &*found;
}

const Setting& Setting::at(std::string_view key) const {
  if (find(key) == nullptr) fail(fmt::format("needs the key '{}'", key));
  return *find(key);
}

void Setting::read(const std::vector<Key>& keys) const {
  for (const Setting& entry : entries()) {
    const auto key = std::ranges::find(keys, entry.key_, &Key::name);
    if (key == keys.end())
      entry.fail(fmt::format("is not a supported key here. The nearest is '{}'; all are: {}",
                             nearest(entry.key_, names_of(keys)), join(names_of(keys), ", ")));
    if (key->take) key->take(entry);
  }
}

}  // namespace twinrun
