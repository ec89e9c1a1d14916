#include "checks/shipped/tokenizer.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "core/fail.h"
#include "core/text.h"

namespace twinrun {
namespace {

// What people write every day, and tokenizers get wrong.
constexpr std::array ordinary_texts = {
    "the cat sat on the mat",
    "Hello World, I'm NASA's new McDonald. They'll say \"don't\"!",
    "It costs $1,234.56, or 7% of 20260131 at 12:30.",
    " two  spaces,   three,\ta tab and one at the end ",
    "a line\nanother\n\nafter a blank one\r\nfrom Windows\n",
    "Café naïve Über straße, São Paulo, “quoted” – it’s so…",
    "Привет, мир. Γειά σου. مرحبا بالعالم. नमस्ते दुनिया",
    "你好，世界。こんにちは。안녕하세요",
    "good 👍 fun 😀🎉",
    "def f(x):\n    return x[0] + {'a': 1}  # <b>&amp;</b> https://example.org/a_b?c=d"};
// Decomposed accents, ligatures and full-width letters, spaces and joiners that cannot be seen, and control codes.
constexpr std::array rare_texts = {"cafe\u0301 A\u030a", "\ufb01ne \uff21\uff22 x\u00b2", "a\u00a0b\u200bc\u3000d",
                                   "\U0001F469\u200d\U0001F4BB \ufeffa", "a\x01z\x7f"};
constexpr size_t most_probed_tokens = 200;
constexpr size_t most_shrinking_rounds = 12;
constexpr size_t most_shown_bytes = 160;

using Texts = std::vector<std::string>;  // One text, or a pair.

// The two tokenizers. How they decode matters only for a model that answers in tokens.
struct Tokenizers {
  ShippedPair& pair;
  bool decode;
};

// What both sides make of one text.
struct TextReadings {
  Texts texts;
  Json reference;
  Json test;
  bool is_decoded = false;

  // Many runtimes read tokenizer.json alone, and transformers may hide a fault in it behind its own settings.
  bool differs_by_file() const {
    const auto is_off = [&](const Json& side) {
      return !side.at("by_file").is_null() && side.at("by_file").at("ids") != reference.at("ids");
    };
    return !reference.at("by_file").is_null() && !is_off(reference) && is_off(test);
  }
  bool differs_in(const char* field) const { return reference.at(field) != test.at(field); }
  bool differs() const {
    return differs_in("ids") || differs_in("types") || (is_decoded && differs_in("text")) || differs_by_file();
  }
  size_t size() const { return join(texts, "").size(); }
};

// The shortest of those that differ.
std::optional<TextReadings> first_difference(const Tokenizers& both, const std::vector<Texts>& texts) {
  const std::array<Json, 2> answers = both.pair.ask("readings", texts);
  std::optional<TextReadings> shortest;
  for (size_t i = 0; i < texts.size(); ++i) {
    const TextReadings each{texts[i], answers[0].at(i), answers[1].at(i), both.decode};
    if (each.differs() && (!shortest || each.size() < shortest->size())) shortest = each;
  }
  return shortest;
}

// Each word alone, and the text without its first word or its last. A word keeps the space before it.
std::vector<Texts> shorter_texts(const std::string& text) {
  std::vector<size_t> cuts = {0};
  for (size_t i = 1; i < text.size(); ++i) {
    if (text[i] == ' ' && text[i - 1] != ' ') cuts.push_back(i);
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

std::string shown(const Json& value) { return shortened(dump_json(value), most_shown_bytes); }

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
  for (size_t id = 0; id < reference.size(); ++id) {
    const std::string expected = reference.at(id);
    const std::string got = id < test.size() ? test.at(id).get<std::string>() : "";
    if (expected == got || expected.empty() || count++ > 0) continue;
    first = fmt::format("{} is {} there, and {} in the reference's", id, got.empty() ? "missing" : shown(got),
                        shown(expected));
  }
  return count == 0 ? "" : fmt::format("the test side's tokenizer differs in {}: {}", counted(count, "token"), first);
}

Json chats_to_render() {
  const auto message = [](const char* role, const char* text) { return Json{{"role", role}, {"content", text}}; };
  const Json system = message("system", "Answer briefly.");
  const Json question = message("user", "What is 2 + 2?");
  const Json answer = message("assistant", "4");
  const Json spaced = message("user", " And of\n3 + 3? ");
  const Json tool = Json::parse(R"({"type": "function", "function": {"name": "add", "description": "Adds.",
      "parameters": {"type": "object", "properties": {"a": {"type": "number", "description": "A term."}},
      "required": ["a"]}}})");
  const Json call = Json::parse(R"({"role": "assistant", "content": "", "tool_calls": [{"type": "function",
      "id": "call00001", "function": {"name": "add", "arguments": {"a": 2}}}]})");
  const Json result = {{"role", "tool"}, {"content", "4"}, {"name", "add"}, {"tool_call_id", "call00001"}};
  const auto chat = [](const Json& messages, bool is_open, const Json& tools = Json()) {
    return Json{{"conversation", messages}, {"add_generation_prompt", is_open}, {"tools", tools}};
  };
  return Json::array({chat(Json::array({question}), true), chat(Json::array({system, question}), true),
                      chat(Json::array({question, answer}), false), chat(Json::array({question, answer, spaced}), true),
                      chat(Json::array({system, question, answer, spaced}), true),
                      chat(Json::array({question}), true, Json::array({tool})),
                      chat(Json::array({question, call, result}), true, Json::array({tool}))});
}

std::string chat_name(const Json& chat) {
  std::vector<std::string> roles;
  for (const Json& message : chat.at("conversation")) roles.push_back(message.at("role"));
  return fmt::format("a chat of {}{}", join(roles, ", "), chat.at("tools").is_null() ? "" : ", with a tool");
}

// From a little before the place where the two part.
std::array<std::string, 2> differing_parts(const std::string& reference, const std::string& test) {
  constexpr size_t lead = 20;
  const auto same = static_cast<size_t>(std::ranges::mismatch(reference, test).in1 - reference.begin());
  const size_t start = same - std::min(same, lead);
  const std::string cut = start > 0 ? "..." : "";
  return {shown(cut + reference.substr(start)), shown(cut + test.substr(start))};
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
  std::string evidence;
  if (const auto found = first_difference(both, texts)) {
    const TextReadings shortest = shrunk(both, *found);
    evidence = difference_text(shortest);
    if (const std::string settings = differing_settings(traits[0].at("settings"), traits[1].at("settings"));
        !settings.empty())
      evidence += ". Its " + settings;
    const Json& vote = shortest.reference.at("by_file");
    if (shortest.differs_in("ids") && !vote.is_null() && vote.at("ids") == shortest.test.at("ids"))
      evidence +=
          ". The package tokenizers reads the reference's own tokenizer.json as the test side does, so the "
          "reference may be the wrong side";
  } else {
    evidence = vocabulary_difference(pair);
  }
  if (!evidence.empty())
    return {ProvedCause{CauseKind::tokenizer, evidence, "Ship the tokenizer's files that the model was trained with."}};
  texts.clear();
  for (const char* text : rare_texts) texts.push_back({text});
  const auto rare = first_difference(both, texts);
  if (!rare) return {};
  return {
      .notes = {fmt::format("The tokenizers differ only on rare forms: {}.", difference_text(shrunk(both, *rare)))}};
}

ShippedFinding compare_chat_templates(ShippedPair& pair, const std::vector<Json>& prompts) {
  Json chats = chats_to_render();
  for (const Json& prompt : prompts)
    chats.push_back({{"conversation", prompt.at("messages")},
                     {"add_generation_prompt", prompt.at("messages").back().at("role") != "assistant"},
                     {"tools", prompt.at("tools")}});
  const auto [reference, test] = pair.ask("rendered", chats);
  bool has_rendered = false;
  for (size_t i = 0; i < chats.size(); ++i) {
    if (!reference.at(i).contains("text")) continue;
    has_rendered = true;
    if (reference.at(i) == test.at(i)) continue;
    const auto [theirs, ours] = differing_parts(reference.at(i).at("text"), test.at(i).value("text", ""));
    return {ProvedCause{CauseKind::chat_template,
                        test.at(i).contains("text")
                            ? fmt::format("for {}, the test side's template gives {}, and the reference's {}",
                                          chat_name(chats.at(i)), ours, theirs)
                            : fmt::format("the test side's template fails on {}: {}", chat_name(chats.at(i)),
                                          test.at(i).value("refusal", "")),
                        "Ship the chat template that the model was trained with."}};
  }
  if (!has_rendered)
    fail_input("the reference's chat template renders no chat: {}", reference.at(0).value("refusal", ""));
  return {};
}

}  // namespace twinrun
