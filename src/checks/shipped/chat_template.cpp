#include "checks/shipped/chat_template.h"

#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/text.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

Json chats_to_render() {
  const auto message = [](const char* role, const char* text) { return Json{{"role", role}, {"content", text}}; };
  const Json system = message("system", "Answer briefly.");
  const Json question = message("user", "What is 2 + 2?");
  const Json answer = message("assistant", "4");
  const Json reasoned = message("assistant", "<think>\nAdd them.\n</think>\n\n4");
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
                      chat(Json::array({question, reasoned, question}), true),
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

ShippedFinding other_template(const ShippedPair& pair, const std::string& evidence) {
  return {ProvedCause{CauseKind::chat_template, evidence,
                      pair.advice("Ship the chat template that the model was trained with.")}};
}

// Whether `listed` gives some token far more probability than `other` can. That lists only its likeliest ones.
bool favours_a_token(const Json& listed, const Json& other) {
  const double least = *std::ranges::min_element(other);
  return std::ranges::any_of(listed.items(), [&](const auto& token) {
    return std::exp(token.value().template get<double>()) - std::exp(other.value(token.key(), least)) >
           policy::most_served_probability_change;
  });
}

// For a server that does not show its text. It counts the chat's tokens, and continues both the chat and the
// reference's text.
ShippedFinding observe_chat(ShippedPair& pair, const Json& chat, const std::string& text) {
  const Tensors encoded =
      pair.codec(0).encode_chat(dump_json({{"messages", chat.at("conversation")}, {"tools", nullptr}, {"folder", ""}}));
  const auto ids = at(encoded, "input_ids").values<int64_t>();
  const Json seen = pair.codec(1).ask("observed", {chat, text, std::vector(ids.begin(), ids.end())});
  if (seen.at("count") != ids.size())
    return other_template(
        pair, fmt::format("for {}, the test side reads {} tokens, and the reference's template gives the {} of {}",
                          chat_name(chat), shown(seen.at("count")), ids.size(), shown(text)));
  const Json& in_chat = seen.at("chat");
  const Json& completion = seen.at("completion");
  if (in_chat.empty() || completion.empty())
    return {.doubt = fmt::format("The server hides its template. For {} it reads the right number of tokens, but gives "
                                 "no log-probabilities for {}, so they may be other tokens.",
                                 chat_name(chat), in_chat.empty() ? "it" : "the reference's text of it")};
  if (!favours_a_token(in_chat, completion) && !favours_a_token(completion, in_chat)) return {};
  return other_template(
      pair,
      fmt::format("the test side continues {} otherwise than the text that the reference's template gives for it, {}",
                  chat_name(chat), shown(text)));
}

ShippedFinding compare_chat(ShippedPair& pair, const Json& chat, const std::string& text, const Json& test) {
  if (test.contains("hidden")) return observe_chat(pair, chat, text);
  if (test.contains("refusal"))
    return other_template(
        pair, fmt::format("the test side's template fails on {}: {}", chat_name(chat), test.value("refusal", "")));
  // A server shows its text without the start token, which it adds as it tokenizes.
  if (test.at("text") == text || test.value("start", "") + test.value("text", "") == text) return {};
  const auto [theirs, ours] = differing_parts(text, test.at("text"));
  return other_template(pair, fmt::format("for {}, the test side's template gives {}, and the reference's {}",
                                          chat_name(chat), ours, theirs));
}

}  // namespace

ShippedFinding compare_chat_templates(ShippedPair& pair, const std::vector<Json>& prompts) {
  Json chats = chats_to_render();
  for (const Json& prompt : prompts)
    chats.push_back({{"conversation", prompt.at("messages")},
                     {"add_generation_prompt", prompt.at("messages").back().at("role") != "assistant"},
                     {"tools", prompt.at("tools")}});
  const auto [reference, test] = pair.ask("rendered", chats);
  ShippedFinding all;
  size_t rendered = 0;
  size_t asked = 0;
  bool is_hidden = false;
  for (size_t i = 0; i < chats.size(); ++i) {
    if (!reference.at(i).contains("text")) continue;
    ++rendered;
    if (test.at(i).empty()) continue;
    ++asked;
    is_hidden = is_hidden || test.at(i).contains("hidden");
    ShippedFinding found = compare_chat(pair, chats.at(i), reference.at(i).at("text"), test.at(i));
    if (found.cause) return found;
    if (all.doubt.empty()) all.doubt = found.doubt;
  }
  if (asked == 0) fail_input("the reference's chat template renders no chat: {}", reference.at(0).value("refusal", ""));
  if (asked < rendered || is_hidden)
    all.coverage =
        fmt::format("For {} of {}, the server {}. It is not asked those with tools, or that end in an answer.", asked,
                    counted(rendered, "chat"),
                    is_hidden ? "reads as many tokens as the reference's text has, and continues both alike"
                              : "writes the reference's text");
  return all;
}

}  // namespace twinrun
