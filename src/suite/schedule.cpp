#include "suite/schedule.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>

#include <fmt/ranges.h>

#include "core/parallel.h"
#include "data/provenance.h"
#include "execution/runner.h"
#include "formats/digest.h"
#include "model/format.h"
#include "runtime/built_ins.h"
#include "suite/fingerprint.h"

namespace twinrun {
namespace {

// The back ends that one thread has used so far. A Backend keeps its idle workers, so reusing it for the next case
// saves starting a process.
class BackendPool {
 public:
  // A copy of `settings` through which jobs take these back ends from the pool instead of making new ones.
  Settings pooled_settings(const Settings& settings, const std::vector<std::string>& specs) {
    Settings pooled = settings;
    for (const std::string& text : specs) {
      pooled.backends[parse_backend(text).name] = [this, settings](const BackendSpec& spec) {
        std::vector<Option> options = spec.options;
        std::erase_if(options, [](const Option& option) { return option.first == "model"; });
        const std::scoped_lock lock(mutex_);
        auto& backend = backends_[fmt::format(
            "{}", std::tie(spec.name, options, spec.command, settings.timeout_s, settings.memory_bytes))];
        if (!backend) backend = backend_for(spec, settings);
        return backend;
      };
    }
    return pooled;
  }
  size_t size() const { return backends_.size(); }
  void clear() { backends_.clear(); }

 private:
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Backend>> backends_;
};

// The files that the cases of one model share. They are fetched for the first case and released after the last.
struct SharedModel {
  std::once_flag fetched;
  LocalModel local;
  std::atomic<size_t> cases_left;
};

std::string repro_name(const SuiteCase& tested) {
  const std::string whole = fmt::format("{}-{}", tested.model, tested.backend);
  std::string name = whole.substr(0, 100);
  std::ranges::replace_if(name, [](unsigned char c) { return c >= 0x80 || (std::isalnum(c) == 0 && c != '-'); }, '_');
  return name + "-" + sha256_of_text(tested.model + "\n" + tested.backend).substr(0, 6);
}

// Hands the cases of a plan to threads, and records their results.
class Scheduler {
 public:
  Scheduler(const SuitePlan& plan, const SuiteOptions& options, RunCase run_case, Journal& journal, SuiteResult& result)
      : plan_(plan),
        options_(options),
        run_case_(run_case),
        journal_(journal),
        result_(result),
        models_(plan.models.size()),
        reference_(plan.reference.empty() ? plain_runtime_spec : plan.reference) {
    for (const PlannedCase& planned : plan.cases) ++models_[planned.model].cases_left;
    const double timeout_s = options.settings.timeout_s;
    const std::string shared = this_machine().version + this_machine().cpu + runtime_stamp(reference_, timeout_s) +
                               runtime_stamp(format_of(FormatKind::pytorch).reference_backend, timeout_s);
    for (const SuiteBackend& backend : plan.backends)
      runtime_stamps_.push_back(shared + backend.name + runtime_stamp(backend.spec, timeout_s));
  }

  // Runs either the cases that measure speed or all the others.
  void run(bool bench_cases, size_t threads) {
    std::atomic<size_t> next;
    const auto work = [&] {
      BackendPool pool;
      try {
        for (size_t i = next++; i < plan_.cases.size(); i = next++) {
          if (plan_.models[plan_.cases[i].model].bench.has_value() == bench_cases)
            process_case(plan_.cases[i], result_.cases[i], pool);
        }
      } catch (...) {
        next = plan_.cases.size();
        throw;
      }
    };
    std::vector<std::future<void>> tasks;
    while (tasks.size() < std::min(threads, plan_.cases.size())) tasks.push_back(std::async(std::launch::async, work));
    for (auto& task : tasks) task.get();
  }

 private:
  void process_case(const PlannedCase& planned, SuiteCase& tested, BackendPool& pool) {
    const Expectation expected = plan_.expectations.of(tested.backend, tested.model);
    bool is_resumed = false;
    if (expected.skip) {
      tested.ending = {"", "skipped"};
      tested.message = expected.reason;
    } else {
      is_resumed = run_or_resume(planned, tested, pool);
    }
    if (SharedModel& shared = models_[planned.model]; --shared.cases_left == 0) shared.local = {};
    const std::scoped_lock lock(mutex_);
    result_.resumed += is_resumed ? 1 : 0;
    if (options_.settings.progress) options_.settings.progress("Cases", ++done_, plan_.cases.size());
  }

  // Returns true if the result was taken from the journal.
  bool run_or_resume(const PlannedCase& planned, SuiteCase& tested, BackendPool& pool) {
    const SuiteModel& model = plan_.models[planned.model];
    const SuiteBackend& backend = plan_.backends[planned.backend];
    Settings settings = options_.settings;
    if (settings.progress) {
      settings.progress = [this](std::string_view step, size_t done, size_t total) {
        const std::scoped_lock lock(mutex_);
        options_.settings.progress(step, done, total);
      };
    }
    SharedModel& shared = models_[planned.model];
    std::call_once(shared.fetched, [&] { shared.local = fetch_files(model, settings, options_.allow_code); });
    settings.progress = {};
    settings.timeout_s = model.timeout_s.value_or(settings.timeout_s);
    settings.memory_bytes = model.memory_bytes.value_or(settings.memory_bytes);
    const CaseSetup setup{model,
                          shared.local,
                          backend.spec,
                          plan_.reference,
                          options_.locate ? journal_.folder() / "repro" / repro_name(tested) : "",
                          pool.pooled_settings(settings, {backend.spec, reference_}),
                          options_.fix ? journal_.folder() / "fixed" / (repro_name(tested) + ".onnx") : ""};
    const std::string stamp = case_stamp(setup, runtime_stamps_[planned.backend]);
    if (auto earlier = journal_.find_finished(stamp)) {
      std::tie(earlier->place, earlier->tags) = std::tie(tested.place, tested.tags);
      tested = std::move(*earlier);
      return true;
    }
    // Models with limits of their own each add back ends to the pool, so it is emptied before idle workers pile up.
    if (pool.size() > 2 * plan_.backends.size() + 2) pool.clear();
    const bool may_reuse_worker =
        pool.size() > 0 && backend_for(parse_backend(backend.spec), settings)->capabilities().keeps_process;
    const auto start = std::chrono::steady_clock::now();
    run_case_(setup, tested);
    // An earlier model may have corrupted a reused worker or leaked memory in it, so the case is retried in a new one.
    if (const Ending first = tested.ending; may_reuse_worker && (first.how == "crash" || first.how == "memory")) {
      pool.clear();
      tested.log.clear();
      run_case_(setup, tested);
      if (first.how == "crash" && tested.ending != first)
        tested.log += "\nIt first crashed in a worker that had run other models. This is from a new one.";
    }
    tested.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    journal_.add(stamp, tested);
    return false;
  }

  const SuitePlan& plan_;
  const SuiteOptions& options_;
  RunCase run_case_;
  Journal& journal_;
  SuiteResult& result_;
  std::vector<SharedModel> models_;
  std::string reference_;
  std::vector<std::string> runtime_stamps_;
  std::mutex mutex_;
  size_t done_ = 0;
};

}  // namespace

void run_cases(const SuitePlan& plan, const SuiteOptions& options, RunCase run_case, Journal& journal,
               SuiteResult& result) {
  Scheduler scheduler(plan, options, run_case, journal, result);
  scheduler.run(false, options.jobs > 0 ? options.jobs : core_count());
  // Cases that measure speed run last and one at a time, so that nothing else disturbs them.
  scheduler.run(true, 1);
}

}  // namespace twinrun
