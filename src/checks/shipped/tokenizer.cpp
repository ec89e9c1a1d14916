#include "checks/shipped/tokenizer.h"

#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

#include "core/fail.h"
#include "core/text.h"
#include "core/text_file.h"

namespace twinrun {
namespace {

// What people write every day, and tokenizers get wrong.
constexpr std::array ordinary_texts = {
    "the cat sat on the mat",
    "Hello World, I'm NASA's new McDonald. They'll say \"don't\"!",
    "It costs $1,234.56, or 7% of 20260131 at 12:30.",
    " two  spaces,   three,\ta tab and one at the end ",
    "total  42",
    "a line\nanother\n\nafter a blank one\r\nfrom Windows\n",
    "Café naïve Über straße, São Paulo, “quoted” – it’s so…",
    "Привет, мир. Γειά σου. مرحبا بالعالم. नमस्ते दुनिया",
    "你好，世界。 こんにちは。 안녕하세요",
    "good 👍 fun 😀🎉",
    "def f(x):\n    return x[0] + {'a': 1}  # <b>&amp;</b> https://example.org/a_b?c=d"};
// Decomposed accents, ligatures and full-width letters, spaces and joiners that cannot be seen, and control codes.
constexpr std::array rare_texts = {"cafe\u0301 A\u030a", "\ufb01ne \uff21\uff22 x\u00b2", "a\u00a0b\u200bc\u3000d",
                                   "\U0001F469\u200d\U0001F4BB \ufeffa", "a\x01z\x7f"};
constexpr size_t most_probed_tokens = 200;
constexpr size_t most_shrinking_rounds = 12;

using Texts = std::vector<std::string>;  // One text, or a pair.

// The two tokenizers. How they decode matters only for a model that answers in tokens.
struct Tokenizers {
  ShippedPair& pair;
  bool decode;
  bool of_outvoted = false;  // Looks for the texts that the reference alone reads otherwise, and for no others.
};

std::string joined(const Json& pieces) {
  std::string text;
  for (const Json& piece : pieces) text += piece.is_string() ? piece.get<std::string>() : dump_json(piece);
  return text;
}

// What both sides make of one text. A side leaves out the fields that it cannot tell, as a server may all but `count`.
struct TextReadings {
  Texts texts;
  Json reference;
  Json test;
  bool is_decoded = false;

  // Many runtimes read tokenizer.json alone, and transformers may hide a fault in it behind its own settings.
  bool differs_by_file() const {
    const auto is_off = [&](const Json& side) {
      return side.contains("by_file") && side.at("by_file").at("ids") != reference.at("ids");
    };
    return reference.contains("by_file") && !is_off(reference) && is_off(test);
  }
  bool differs_in(const char* field) const {
    return reference.contains(field) && test.contains(field) && reference.at(field) != test.at(field);
  }
  bool differs() const {
    return differs_in("ids") || differs_in("count") || differs_in("types") || (is_decoded && differs_in("text")) ||
           differs_by_file();
  }
  bool sides_with_file() const {
    const char* field = test.contains("ids") ? "ids" : "count";
    return differs_in(field) && reference.contains("by_file") && reference.at("by_file").at(field) == test.at(field);
  }
  // A runtime's own tokenizer and the package tokenizers share no code, so where they agree transformers is the odd
  // one. That holds only for where a text is cut: it may rightly add a start token, or lower the case, by another file.
  bool is_outvoted() const {
    return !test.contains("by_file") && sides_with_file() &&
           joined(reference.at("pieces")) == joined(reference.at("by_file").at("pieces"));
  }
  size_t size() const { return join(texts, "").size(); }
};

// The shortest of those that differ.
std::optional<TextReadings> first_difference(const Tokenizers& both, const std::vector<Texts>& texts) {
  const std::array<Json, 2> answers = both.pair.ask("readings", texts);
  std::optional<TextReadings> shortest;
  for (size_t i = 0; i < texts.size(); ++i) {
    const TextReadings each{texts[i], answers[0].at(i), answers[1].at(i), both.decode};
    if (each.differs() && each.is_outvoted() == both.of_outvoted && (!shortest || each.size() < shortest->size()))
      shortest = each;
  }
  return shortest;
}

// Each word alone, and the text without its first word or its last. A word keeps the space before it.
std::vector<Texts> shorter_texts(const std::string& text) {
  std::vector<size_t> cuts = {0};
  for (size_t i = 1; i < text.size(); ++i) {
    if ((text[i] == ' ' && text[i - 1] != ' ') || text[i - 1] == '\n') cuts.push_back(i);
  }
  cuts.push_back(text.size());
  if (cuts.size() < 3) return {};
  const size_t middle = cuts[cuts.size() / 2];
  std::vector<Texts> found = {
      {text.substr(cuts[1])}, {text.substr(0, cuts[cuts.size() - 2])}, {text.substr(middle)}, {text.substr(0, middle)}};
  for (size_t i = 1; i < std::min(cuts.size(), most_probed_tokens); ++i)
    found.push_back({text.substr(cuts[i - 1], cuts[i] - cuts[i - 1])});
  return found;
}

TextReadings shrunk(const Tokenizers& both, TextReadings found) {
  for (size_t round = 0; round < most_shrinking_rounds && found.texts.size() == 1; ++round) {
    const auto shorter = first_difference(both, shorter_texts(found.texts.front()));
    if (!shorter) break;
    found = *shorter;
  }
  return found;
}

std::string difference_text(const TextReadings& found) {
  const std::string text = shown(found.texts.size() == 1 ? Json(found.texts.front()) : Json(found.texts));
  const auto both = [&](const char* verb, const Json& test, const Json& reference) {
    return fmt::format("the test side's tokenizer {} {} as {}, and the reference's as {}", verb, text, shown(test),
                       shown(reference));
  };
  const auto in_field = [&](const char* verb, const char* field) {
    return both(verb, found.test.at(field), found.reference.at(field));
  };
  if (found.differs_in("ids"))
    return found.differs_in("pieces") ? in_field("splits", "pieces") : in_field("numbers", "ids");
  if (found.differs_in("count"))
    return fmt::format("the test side counts {} tokens in {}, and the reference's tokenizer gives {}",
                       shown(found.test.at("count")), text, shown(found.reference.at("pieces")));
  if (found.differs_in("types")) return in_field("gives the token types of", "types");
  if (found.is_decoded && found.differs_in("text")) return in_field("decodes", "text");
  const char* field = found.test.at("by_file").at("pieces") == found.reference.at("pieces") ? "ids" : "pieces";
  return "where tokenizer.json is read without transformers, " +
         both("takes", found.test.at("by_file").at(field), found.reference.at(field));
}

// No set of texts has every token, so the vocabularies are compared too. Tokens that only the test side has do no harm
// until a text holds them.
std::string vocabulary_difference(ShippedPair& pair) {
  const auto [reference, test] = pair.ask("vocabulary", Json());
  std::string first;
  size_t count = 0;
  // SentencePiece's mark stands for a space, and converters write either.
  const auto spaced = [](const std::string& token) { return join(split(token, "\u2581"), " "); };
  for (size_t id = 0; id < reference.size() && !test.is_null(); ++id) {
    const std::string expected = reference.at(id);
    const std::string got = id < test.size() ? test.at(id).get<std::string>() : "";
    if (expected == got || spaced(expected) == spaced(got) || expected.empty() || count++ > 0) continue;
    first = fmt::format("{} is {} there, and {} in the reference's", id, got.empty() ? "missing" : shown(got),
                        shown(expected));
  }
  return count == 0 ? "" : fmt::format("the test side's tokenizer differs in {}: {}", counted(count, "token"), first);
}

// The texts above are read whole. Runtimes cut a longer one where tokenizer.json says, and transformers where its own
// configuration does.
std::string limit_difference(const ShippedPair& pair) {
  const auto limit_in = [&](size_t side, const char* file, const char* key) {
    // An object that keeps the order of its keys takes quadratic time for a vocabulary.
    const fs::path path = pair.folder(side) / file;
    const auto stated = fs::exists(path) ? nlohmann::json::parse(read_text(path)) : nlohmann::json();
    const Json::json_pointer place(key);
    return stated.contains(place) && stated.at(place).is_number() ? stated.at(place).get<double>() : INFINITY;
  };
  const double longest = std::min({limit_in(0, "config.json", "/max_position_embeddings"),
                                   limit_in(0, "tokenizer_config.json", "/model_max_length"),
                                   limit_in(0, "sentence_bert_config.json", "/max_seq_length")});
  for (const auto& [file, key] : {std::pair{"tokenizer.json", "/truncation/max_length"},
                                  std::pair{"tokenizer_config.json", "/model_max_length"}}) {
    const double expected = std::min(longest, limit_in(0, file, key));
    if (const double got = limit_in(1, file, key); got < expected && got < INT32_MAX)
      return fmt::format("by its {}, the test side cuts a text at {:.0f} tokens, and the reference {}", file, got,
                         expected < INT32_MAX ? fmt::format("at {:.0f}", expected) : "nowhere");
  }
  return "";
}

}  // namespace

ShippedFinding compare_tokenizers(ShippedPair& pair, const std::vector<std::string>& prompts, bool decode) {
  const Tokenizers both{pair, decode};
  const std::array<Json, 2> traits = pair.ask("traits", Json());
  std::vector<Texts> texts = {{"Is it a pair?", "Yes, it is."}};
  for (const char* text : ordinary_texts) texts.push_back({text});
  for (const std::string& text : prompts) texts.push_back({text});
  for (const Json& token : traits[0].at("special")) {
    if (texts.size() < prompts.size() + most_probed_tokens) texts.push_back({"a" + token.get<std::string>() + " b"});
  }
  // To count tokens, a server has to run the model on them.
  const Json words = traits[1].value("only_counts", false) ? Json::object() : pair.codec(0).ask("words", Json());
  std::vector<Texts> with_words = texts;
  for (const Json& text : words.value("ordinary", Json())) with_words.push_back({text});
  std::string evidence;
  if (const auto found = first_difference(both, with_words)) {
    const TextReadings shortest = shrunk(both, *found);
    evidence = difference_text(shortest);
    if (const std::string settings = differing_settings(traits[0].at("settings"), traits[1].at("settings"));
        !settings.empty() && traits[0].at("settings").size() == traits[1].at("settings").size())
      evidence += ". Its " + settings;
    else if (traits[1].contains("named"))
      evidence += ". It has " + traits[1].at("named").get<std::string>();
    if (shortest.sides_with_file())
      evidence +=
          ". The package tokenizers reads the reference's own tokenizer.json as the test side does, so the "
          "reference may be the wrong side";
  } else {
    evidence = vocabulary_difference(pair);
    if (evidence.empty()) evidence = limit_difference(pair);
  }
  if (!evidence.empty())
    return {ProvedCause{CauseKind::tokenizer, evidence,
                        pair.advice("Ship the tokenizer's files that the model was trained with.")}};
  ShippedFinding finding;
  const auto padded_side = [&](size_t side) {
    return pair.read(side, "tokenizer_config.json").value("padding_side", Json());
  };
  // A decoder that is given its positions takes padding on either side.
  if (!decode && (padded_side(0) == "left") != (padded_side(1) == "left") && !padded_side(1).is_null())
    finding.notes.push_back(
        fmt::format("The test side's tokenizer pads a batch on the {}, and the reference's does not. That moves the "
                    "positions of shorter texts.",
                    shown(padded_side(1))));
  const Tokenizers outvoted{pair, decode, true};
  if (const auto found = first_difference(outvoted, texts))
    finding.notes.push_back(fmt::format(
        "The reference is the wrong side on some texts: {}. The package tokenizers reads the reference's own "
        "tokenizer.json as the test side does, so transformers has changed it.",
        difference_text(shrunk(outvoted, *found))));
  texts.clear();
  for (const char* text : rare_texts) texts.push_back({text});
  for (const Json& text : words.value("rare", Json())) texts.push_back({text});
  if (const auto rare = first_difference(both, texts))
    finding.notes.push_back(
        fmt::format("The tokenizers differ only on rare forms: {}.", difference_text(shrunk(both, *rare))));
  return finding;
}

}  // namespace twinrun
