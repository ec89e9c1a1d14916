#include "store/http.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <memory>
#include <thread>

#include <curl/curl.h>

#include "core/environment.h"
#include "core/fail.h"
#include "core/text.h"
#include "core/text_file.h"

namespace twinrun::store {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t longest_body = 1 << 20;
constexpr int most_redirects = 10;
constexpr int most_tries = 6;
// The wait before a retry is this, doubled for each failure, unless the server asks for longer.
constexpr double base_delay_s = 0.1;
constexpr double longest_retry_after_s = 300;

// The scheme, host and port of a URL. Empty if the text is not a URL.
std::string origin_of(const std::string& text) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url(curl_url(), curl_url_cleanup);
  if (curl_url_set(url.get(), CURLUPART_URL, text.c_str(), 0) != CURLUE_OK) return "";
  std::string origin;
  for (const CURLUPart kind : {CURLUPART_SCHEME, CURLUPART_HOST, CURLUPART_PORT}) {
    char* part = nullptr;
    if (curl_url_get(url.get(), kind, &part, CURLU_DEFAULT_PORT) == CURLUE_OK) origin.append(part).append(" ");
    curl_free(part);
  }
  return lowercase(origin);
}

// libcurl does not read these variables itself, and its default bundle is a path on the machine that built it.
void trust_certificates(CURL* curl) {
  std::optional<std::string> bundle;
  for (const char* name : {"CURL_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"}) {
    if (!bundle) bundle = from_environment(name);
  }
  for (const char* path :
       {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"}) {
    if (!bundle && fs::exists(path)) bundle = path;
  }
  for (const CURLoption option : {CURLOPT_CAINFO, CURLOPT_PROXY_CAINFO}) {
    if (bundle) curl_easy_setopt(curl, option, bundle->c_str());
  }
  if (const auto folder = from_environment("SSL_CERT_DIR")) curl_easy_setopt(curl, CURLOPT_CAPATH, folder->c_str());
}

// One request and its response. It does not follow redirects.
class Exchange {
 public:
  Exchange(double stall_s, const Sink& sink) : stall_s_(stall_s), sink_(sink) {
    static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
    curl_.reset(started == CURLE_OK ? curl_easy_init() : nullptr, curl_easy_cleanup);
    if (!curl_) fail_runtime("libcurl could not be started");
  }

  Response perform(const Request& request) {
    CURL* curl = curl_.get();
    curl_slist* list = nullptr;
    for (const auto* lines : {&request.headers, &request.secrets}) {
      for (const std::string& line : *lines) list = curl_slist_append(list, line.c_str());
    }
    const std::shared_ptr<curl_slist> owned(list, curl_slist_free_all);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, list);
    curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "twinrun");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(curl, CURLOPT_NOBODY, request.head ? 1L : 0L);
    if (!request.body.empty()) curl_easy_setopt(curl, CURLOPT_COPYPOSTFIELDS, request.body.c_str());
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_tick);
    for (const CURLoption option : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_XFERINFODATA})
      curl_easy_setopt(curl, option, this);
    trust_certificates(curl);
    const CURLcode code = curl_easy_perform(curl);
    if (thrown_) std::rethrow_exception(thrown_);
    if (code != CURLE_OK && response_.problem.empty()) response_.problem = curl_easy_strerror(code);
    constexpr std::array permanent = {CURLE_URL_MALFORMAT, CURLE_UNSUPPORTED_PROTOCOL, CURLE_PEER_FAILED_VERIFICATION,
                                      CURLE_SSL_CACERT_BADFILE};
    response_.is_permanent = std::ranges::count(permanent, code) > 0;
    if (code == CURLE_PEER_FAILED_VERIFICATION)
      response_.problem += ". Name the certificates to trust with SSL_CERT_FILE";
    long version = 0;
    curl_easy_getinfo(curl, CURLINFO_HTTP_VERSION, &version);
    response_.has_marked_end = version >= CURL_HTTP_VERSION_2_0 || response_.headers.contains("content-length") ||
                               response_.headers.contains("transfer-encoding");
    return response_;
  }

  std::string redirect() const {
    char* url = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &url);
    return url != nullptr && response_.problem.empty() ? url : "";
  }

 private:
  static size_t on_header(char* data, size_t, size_t size, void* context) {
    Exchange& self = *static_cast<Exchange*>(context);
    const std::string_view line =
        std::string_view(data, size).substr(0, std::string_view(data, size).find_first_of("\r\n"));
    curl_easy_getinfo(self.curl_.get(), CURLINFO_RESPONSE_CODE, &self.response_.status);
    if (line.starts_with("HTTP/")) self.response_.headers.clear();
    if (const size_t colon = line.find(':'); colon != line.npos)
      self.response_.headers[lowercase(std::string(line.substr(0, colon)))] = trimmed(line.substr(colon + 1));
    self.last_activity_ = Clock::now();
    return size;
  }

  static size_t on_body(char* data, size_t, size_t size, void* context) {
    Exchange& self = *static_cast<Exchange*>(context);
    Response& response = self.response_;
    try {
      if (self.sink_ && response.is_success()) {
        response.problem = self.sink_(response, {data, size});
      } else if (response.body.append(data, size).size() > longest_body) {
        response.problem =
            fmt::format("HTTP {} with an answer of more than {}", response.status, bytes_text(longest_body));
      }
    } catch (...) {  // An exception must not unwind through libcurl's C code.
      self.thrown_ = std::current_exception();
    }
    self.last_activity_ = Clock::now();
    return response.problem.empty() && !self.thrown_ ? size : 0;
  }

  static int on_tick(void* context, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    Exchange& self = *static_cast<Exchange*>(context);
    if (std::chrono::duration<double>(Clock::now() - self.last_activity_).count() < self.stall_s_) return 0;
    self.response_.problem = fmt::format("nothing came for {:g} s", self.stall_s_);
    return 1;
  }

  double stall_s_;
  const Sink& sink_;
  std::shared_ptr<CURL> curl_;
  Response response_;
  Clock::time_point last_activity_ = Clock::now();
  std::exception_ptr thrown_;
};

bool is_transient(const Response& response) {
  if (!response.problem.empty()) return !response.is_permanent;
  return response.status == 408 || response.status == 429 || (response.status >= 500 && response.status != 501);
}

// Hugging Face gives the wait as the parameter t of RateLimit, as in: "api";r=0;t=55
double asked_wait_s(const Response& response) {
  double wait_s = parse_double(response.header("retry-after")).value_or(0);
  for (const std::string& part : split(response.status == 429 ? response.header("ratelimit") : "", ";, ")) {
    if (part.starts_with("t=")) wait_s = std::max(wait_s, parse_double(part.substr(2)).value_or(0));
  }
  return std::min(wait_s, longest_retry_after_s);
}

}  // namespace

std::string Response::outcome() const { return problem.empty() ? fmt::format("HTTP {}", status) : problem; }

bool same_origin(const std::string& a, const std::string& b) {
  return !origin_of(a).empty() && origin_of(a) == origin_of(b);
}

std::string percent_encoded(std::string_view text, bool keep_slashes) {
  const std::shared_ptr<char> escaped(
      curl_easy_escape(nullptr, std::string(text).c_str(), static_cast<int>(text.size())), curl_free);
  if (!escaped) fail_runtime("libcurl could not encode {:?} for a URL", text);
  // libcurl leaves '~' as it is. URLs are keys of the cache, where it is spelled %7E.
  std::string encoded = join(split(escaped.get(), "~"), "%7E");
  for (size_t at = 0; keep_slashes && (at = encoded.find("%2F", at)) != encoded.npos;) encoded.replace(at, 3, "/");
  return encoded;
}

std::string percent_decoded(const std::string& text) {
  int size = 0;
  const std::shared_ptr<char> plain(curl_easy_unescape(nullptr, text.c_str(), static_cast<int>(text.size()), &size),
                                    curl_free);
  if (!plain) fail_runtime("libcurl could not decode {:?}", text);
  return {plain.get(), static_cast<size_t>(size)};
}

Response send(const Request& request, double stall_s, const Sink& sink) {
  Request hop = request;
  for (int redirects = 0; redirects <= most_redirects; ++redirects) {
    Exchange exchange(stall_s, sink);
    Response response = exchange.perform(hop);
    const std::string next = exchange.redirect();
    if (next.empty() || (request.head && !same_origin(next, request.url))) return response;
    if (origin_of(hop.url).starts_with("https ") && !origin_of(next).starts_with("https "))
      return {.problem = "it redirects from https to an address that is not encrypted", .is_permanent = true};
    if (!same_origin(next, request.url)) hop.secrets.clear();
    hop.url = next;
  }
  return {.problem = fmt::format("it redirects more than {} times", most_redirects), .is_permanent = true};
}

Response with_retries(const std::function<Response()>& attempt, const std::function<uint64_t()>& reached) {
  uint64_t furthest = 0;
  for (int failures = 1;; ++failures) {
    Response response = attempt();
    if (reached && reached() > furthest) furthest = reached(), failures = 1;
    if (!is_transient(response) || failures == most_tries) return response;
    const double asked_s = asked_wait_s(response);
    std::this_thread::sleep_for(std::chrono::duration<double>(std::max(base_delay_s * (1 << failures), asked_s)));
  }
}

}  // namespace twinrun::store
