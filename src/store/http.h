// Sends HTTP requests with libcurl. Proxies and certificates are taken from the environment.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace twinrun::store {

struct Request {
  std::string url;
  std::vector<std::string> headers;  // As in "Accept: text/plain".
  std::vector<std::string> secrets;  // Headers that are dropped on a redirect to another scheme, host or port.
  std::string body;                  // If it is not empty, the request is a POST.
  bool head = false;                 // A HEAD request, which follows no redirect to another origin.
};

struct Response {
  long status = 0;
  std::map<std::string, std::string> headers;  // By their names in lower case.
  std::string body;                            // Empty if a sink took the body.
  std::string problem;                         // Why the response did not arrive whole. Empty if it did.
  bool is_permanent = false;                   // Whether a retry would meet the same problem.
  bool has_marked_end = true;                  // If false, a cut connection looks like the end of the body.

  std::string header(const std::string& name) const { return headers.contains(name) ? headers.at(name) : ""; }
  bool is_success() const { return problem.empty() && status / 100 == 2; }
  // As in "HTTP 404", or the problem.
  std::string outcome() const;
};

// Receives the body of a successful response, part by part. It returns an empty string to go on, or a problem to stop.
using Sink = std::function<std::string(const Response&, std::string_view part)>;

// Follows redirects, and gives up when nothing has come for `stall_s`.
Response send(const Request& request, double stall_s, const Sink& sink = {});

// Retries with exponential backoff after a broken connection, 408, 429 and 5xx. `reached` reports progress, such as the
// bytes received, and an attempt that makes progress resets the count of failures.
Response with_retries(const std::function<Response()>& attempt, const std::function<uint64_t()>& reached = {});

// Whether both URLs have the same scheme, host and port.
bool same_origin(const std::string& a, const std::string& b);
// Escapes text for use in a URL's path.
std::string percent_encoded(std::string_view text, bool keep_slashes);
std::string percent_decoded(const std::string& text);

}  // namespace twinrun::store
