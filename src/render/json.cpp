// The JSON renderer: the job's own fields inside the envelope that all jobs share.
#include <nlohmann/json.hpp>

#include "describe/common_json.h"
#include "describe/view_json.h"
#include "twinrun/report.h"

namespace twinrun {

std::string to_json(const Document& document) {
  Json json = {{"schema_version", schema_version}, {"job", document.job}};
  if (document.verdict) json["verdict"] = to_string(*document.verdict);
  json["error"] = document.error ? json_of(*document.error) : Json();
  json.update(Json::parse(document.fields));
  json["provenance"] = json_of(document.provenance);
  // The `report` field is appended on a single line, because only `twinrun report` reads it. The rest is indented.
  std::string text = dump_json(json, 2);
  text.resize(text.rfind('\n'));
  return text + ",\n  \"report\": " + dump_json(view_of(document)) + "\n}\n";
}

}  // namespace twinrun
