// Prompts, texts and transcripts as people save them give the clean file's samples, or an error that names the cause.
#include "data/text_samples.h"

#include "core/text.h"
#include "runtime/process.h"
#include "sequence/prompts.h"
#include "unit/support.h"

namespace twinrun {
namespace {

struct SavedFile {
  std::string name;
  std::string content;
  std::string refusal = {};
};

class TextFiles : public testing::Test {
 protected:
  fs::path put(const std::string& name, const std::string& content = "") const {
    fs::create_directories((folder_.path() / name).parent_path());
    write_file(folder_.path() / name, content);
    return folder_.path() / name;
  }

  // Each sample's text or file, and its label.
  std::vector<std::string> listed(const TextSource& source) const {
    std::vector<std::string> lines;
    for (const TextSample& each : read_text_samples(source).samples)
      lines.push_back(join(each.texts, "+") + each.sound.lexically_relative(folder_.path()).string() + "=" +
                      each.label);
    return lines;
  }

  fs::path clips() const {
    put("set/clips/a.flac");
    return put("set/clips/b.MP3").parent_path();
  }

 private:
  Scratch folder_;
};

TEST_F(TextFiles, EveryFormOfATableGivesTheSameTexts) {
  for (const auto& [name, content, refusal] : std::vector<SavedFile>{
           {"a.csv", "text,label\n\"#1, \"\"so\"\"\",0\nquestion,1\n"},
           {"a.csv",
            "\xef\xbb\xbfReviews,,\r\n,,\r\n,Sentence,label\r\n0,\"#1, \"\"so\"\"\",0\r\n1,question,1\r\n,,\r\n"},
           {"a.csv", "Details,,Values\nid,text,label\n1,\"#1, \"\"so\"\"\",0\n2,question,1\n"},
           {"a.txt", "text\tlabel\r\n\"#1, \"\"so\"\"\"\t0\r\nquestion\t1\r\n"},
           {"a.csv", "sep=;\nlabel;text\n0;#1, \"so\"\nlabel;text\n1;question"},
           {"a.csv", "# saved today\n```csv\ntext|label\n#1, \"so\"|0\nquestion|1\n```\n"},
           {"a.tsv", "text\tlabel\n7\t#1, \"so\"\t0\n8\tquestion\t1\n"},
           {"a.ndjson", R"({"text": "#1, \"so\"", "label": 0, "tags": []})"
                        "\n"
                        R"({"label": 1, "text": "question"})"},
           {"a.json", R"({"text": "#1, \"so\"", "label": 0})"
                      "\n"
                      R"({"label": 1, "text": "question"})"},
           {"a.jsonl",
            "[\n"
            R"({"text": "#1, \"so\"", "label": 0}, {"label": 1, "text": "question"}])"},
           {"a.json", R"({"text": {"7": "#1, \"so\"", "3": "question"}, "label": {"3": 1, "7": 0}})"},
           {"a.json", R"({"7": {"text": "#1, \"so\"", "label": 0}, "3": {"text": "question", "label": 1}})"},
           {"a.json",
            "{\n"
            R"("text": ["#1, \"so\"", "question"], "label": [0, 1]})"},
           {"a.json",
            R"({"columns": ["text", "label"], "index": [0, 1], "data": [["#1, \"so\"", 0], ["question", 1]]})"},
           {"a.json",
            R"({"schema": {}, "data": [{"text": "#1, \"so\"", "label": 0}, {"text": "question", "label": 1}]})"},
       }) {
    const fs::path file = put(name, content);
    EXPECT_THAT(listed({file}), ElementsAre("#1, \"so\"=0", "question=1")) << content;
    EXPECT_THAT(read_prompts(file), ElementsAre(testing::Field(&PromptSource::text, "#1, \"so\""), testing::_))
        << content;
  }
}

TEST_F(TextFiles, WhatCouldBeMisreadIsRefusedAsTextsAndAsPrompts) {
  for (const SavedFile& each : std::vector<SavedFile>{
           {"a.csv", "utterance,type\nhello,statement\nwhy,question\nso,answer\n", "is headed 'utterance,type'"},
           {"a.csv", ",utterance,type\n0,why,question\n1,so,answer\n", "is headed"},
           {"a.tsv", "utterance\ttype\n1\twhy\tquestion\n2\tso\tanswer\n", "is headed"},
           {"a.csv", "word\ncat\ntext\ndog\n", "is headed 'word'"},
           {"a.csv", "text\none, two\n", "a.csv:2 has 2 cells"},
           {"a.csv", "text\ncaf\xe9\n", "a.csv:2 is not UTF-8"},
           {"a.txt", "fine\ncaf\xe9\n", "a.txt:2 is not UTF-8"},
           {"a.txt", R"({"text": "a"})", "name it .jsonl"},
           {"a.jsonl", R"({"prompt": [{"role": "user", "content": "a"}]})", "a.jsonl:1 has a list or an object"},
           {"a.jsonl",
            R"({"text": "a"})"
            "\n"
            R"({"text": ["a", "b"]})",
            "a.jsonl:2 has a list or an object"},
           {"a.csv", "id,text\n1,\"['a', 'b']\"\n", "a.csv:2 has a list or an object"},
           {"a.json", R"({"audio_filepath": "a.wav", "offset": 0.5, "text": "a"})", "a.json:1 has an offset"},
           {"a.jsonl", R"({"turns": []})", "is headed 'turns'"},
           {"a.json", R"({"text": ["a", "b"], "label": [1]})", "have 2 and 1 rows"},
           {"a.json", R"([["a", 1]])", "an object such as"},
       }) {
    const fs::path file = put(each.name, each.content);
    EXPECT_THAT(error_of([&] { read_text_samples({file}); }), HasSubstr(each.refusal)) << each.content;
    EXPECT_THAT(error_of([&] { read_prompts(file); }), HasSubstr(each.refusal)) << each.content;
  }
}

TEST_F(TextFiles, ANamedColumnIsFoundAboveRowsThatLookLikeHeaders) {
  const fs::path file = put("a.csv", "utterance,type\nwhy,question\n");
  EXPECT_THAT(listed({.data = file, .text_columns = {"utterance"}}), ElementsAre("why="));
}

TEST_F(TextFiles, EveryFormOfAListGivesTheSameTranscripts) {
  for (const auto& [name, content, refusal] : std::vector<SavedFile>{
           {"a.txt", "a two cats, \"yes\nb no\n"},
           {"a.txt", "a.flac\ttwo cats, \"yes\r\nb.MP3\tno\r\n"},
           {"metadata.csv", "a|2 cats, \"yes|two cats, \"yes\nb|no|\n"},
           {"a.txt", "clips/a.flac|two cats, \"yes|17\nclips\\b.MP3|no|18\n"},
           {"a.csv", "File Name;Transcript\na.flac;two cats, \"yes\nb.MP3;no\n"},
           {"a.csv", "a.flac,\"two cats, \"\"yes\"\nb.MP3,no\n"},
           {"a.tsv", "client_id\tpath\tsentence\tage\nx\ta.flac\ttwo cats, \"yes\t\ny\tb.MP3\tno\t\n"},
           {"a.jsonl", R"({"audio": {"path": "a.flac"}, "text": "two cats, \"yes"})"
                       "\n"
                       R"({"audio": "b", "text": "no"})"},
       }) {
    const fs::path list = put("set/" + name, content);
    const auto wanted = ElementsAre("set/clips/a.flac=two cats, \"yes", "set/clips/b.MP3=no");
    EXPECT_THAT(listed({clips(), list}), wanted) << content;
    EXPECT_THAT(listed({.data = list, .is_sound = name == "a.txt" ? std::optional(true) : std::nullopt}), wanted)
        << content;
  }
}

TEST_F(TextFiles, AListThatCanBeReadInTwoWaysIsRefused) {
  const fs::path speakers = put("a.txt", "a|anna|two cats\nb|ben|no\n");
  EXPECT_THAT(error_of([&] { listed({clips(), speakers}); }), HasSubstr("label_column: N"));
  EXPECT_THAT(listed({.data = clips(), .labels = speakers, .label_column = "3"}),
              ElementsAre("set/clips/a.flac=two cats", "set/clips/b.MP3=no"));
  EXPECT_THAT(error_of([&] { listed({clips(), put("b.txt", "a yes\na.flac no\n")}); }), HasSubstr("twice"));
  EXPECT_THAT(error_of([&] { listed({clips(), put("c.csv", "clip,words\na,yes\n")}); }), HasSubstr("'clip'"));
}

TEST_F(TextFiles, NoRecordingInAFolderIsOverlooked) {
  put("set/more/c.m4a");
  put("set/.hidden/d.wav");
  EXPECT_THAT(listed({clips().parent_path()}), ElementsAre("set/clips/a.flac=", "set/clips/b.MP3=", "set/more/c.m4a="));
  EXPECT_THAT(read_text_samples({clips(), put("a.txt", "a yes\n")}).notes, ElementsAre(HasSubstr("1 file")));
}

}  // namespace
}  // namespace twinrun
