// The JUnit renderer.
#include <algorithm>

#include <fmt/format.h>

#include "render/escape.h"
#include "twinrun/report.h"

namespace twinrun {
namespace {

std::string case_xml(const Case& tested) {
  std::string xml = fmt::format("    <testcase classname=\"{}\" name=\"{}\" time=\"{:.3f}\">\n",
                                xml_escaped(tested.group), xml_escaped(tested.name), tested.seconds);
  if (tested.skipped) xml += fmt::format("      <skipped message=\"{}\"/>\n", xml_escaped(tested.message));
  if (tested.verdict != Verdict::match) {
    // An inconclusive result is an error, not a skip: CI must not turn green on it.
    xml += fmt::format("      <{0} type=\"{1}\" message=\"{2}\">{3}</{0}>\n",
                       tested.verdict == Verdict::mismatch ? "failure" : "error", to_string(tested.verdict),
                       xml_escaped(tested.message.substr(0, tested.message.find('\n'))), xml_escaped(tested.message));
  }
  return xml + "    </testcase>\n";
}

}  // namespace

std::string to_junit(const Document& document) {
  const auto count = [&](Verdict verdict) { return std::ranges::count(document.cases, verdict, &Case::verdict); };
  std::string xml = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n";
  xml += fmt::format("  <testsuite name=\"twinrun {}\" tests=\"{}\" failures=\"{}\" errors=\"{}\" skipped=\"{}\">\n",
                     xml_escaped(document.job), document.cases.size(), count(Verdict::mismatch),
                     count(Verdict::error) + count(Verdict::inconclusive),
                     std::ranges::count(document.cases, true, &Case::skipped));
  for (const Case& tested : document.cases) xml += case_xml(tested);
  return xml + fmt::format("    <system-out>{}</system-out>\n  </testsuite>\n</testsuites>\n",
                           xml_escaped(to_text(document)));
}

}  // namespace twinrun
