// The profiler, which times each evaluated operation and reports a table or a Chrome trace.

#include "numweft/profile.h"

#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>

#include "base/errors.h"
#include "base/files.h"
#include "base/locks.h"
#include "core/backend.h"
#include "core/observers.h"

namespace numweft {
namespace {

/// NVIDIA's tools name themselves in this variable, and NVTX does nothing without it.
const bool kToolIsAttached = std::getenv("NVTX_INJECTION64_PATH") != nullptr;

struct Entry {
  std::string name;
  Backend* backend;
  int64_t launches;
  Work work;
  std::unique_ptr<Timestamp> start;
  std::unique_ptr<Timestamp> end;

  double microseconds() const { return end->microseconds_since(*start); }
};

/// Ties a device's clock to the host's.
struct Origin {
  std::unique_ptr<Timestamp> timestamp;
  double microseconds;
};

std::weak_ptr<Profile::Log> running;

std::shared_ptr<Profile::Log> running_log() {
  const auto lock = brief_lock(&running);
  return running.lock();
}

Work work_of(const Call& call, std::span<const Tensor> results) {
  Work work;
  for (const std::span<const Tensor> tensors : {call.inputs, results}) {
    for (const Tensor& x : tensors) {
      double bytes = itemsize(x.dtype());
      for (int d = 0; d < x.ndim(); ++d)
        bytes *= x.strides()[d] != 0 ? static_cast<double>(x.shape()[d]) : 1;
      work.bytes += bytes;
    }
  }
  if (call.operation.work != nullptr) call.operation.work(call, results, work);
  return work;
}

std::string rate_of(const ProfileRow& row) {
  if (row.seconds == 0) return "";
  return row.flops > 0 ? fmt::format("{:.3g} TFLOPS", row.flops / row.seconds / 1e12)
                       : fmt::format("{:.1f} GB/s", row.bytes / row.seconds / 1e9);
}

}  // namespace

std::atomic<int> observer_count = kToolIsAttached ? 1 : 0;

struct Profile::Log {
  Log() { ++observer_count; }
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;
  ~Log() { stop(); }

  void stop() {
    const auto lock = brief_lock(this);
    if (!std::exchange(has_stopped, true)) --observer_count;
  }

  void meet(Backend& backend) {
    if (const auto lock = brief_lock(this); has_stopped || origins.contains(&backend)) return;
    std::unique_ptr<Timestamp> timestamp = backend.timestamp();
    timestamp->wait();
    const std::chrono::duration<double, std::micro> now = std::chrono::steady_clock::now() - start;
    Origin origin{std::move(timestamp), now.count()};
    const auto lock = brief_lock(this);
    if (!has_stopped) origins.try_emplace(&backend, std::move(origin));
  }

  void add(Entry entry) {
    const auto lock = brief_lock(this);
    if (!has_stopped) entries.push_back(std::move(entry));
  }

  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
  /// After this is set, `origins` and `entries` no longer change, and can be read without the lock.
  bool has_stopped = false;
  std::map<Backend*, Origin> origins;
  std::vector<Entry> entries;
};

ToolRange::ToolRange(std::string_view name) {
  if (kToolIsAttached) nvtxRangePushA(std::string(name).c_str());
}

ToolRange::~ToolRange() {
  if (kToolIsAttached) nvtxRangePop();
}

bool is_profiled() {
  return observer_count.load(std::memory_order_relaxed) > (kToolIsAttached ? 1 : 0);
}

void evaluate_observed(const Call& call, std::span<const Tensor> results) {
  // Operations that run inside another's evaluation are counted as part of the outer one.
  thread_local int depth = 0;
  if (depth > 0) return call.operation.evaluate(call, results);
  const std::unique_ptr<int, decltype([](int* entered) { --*entered; })> leaves(&++depth);
  const ToolRange range(call.name());
  const std::shared_ptr<Profile::Log> log = is_profiled() ? running_log() : nullptr;
  if (!log) return call.operation.evaluate(call, results);
  const bool downloads = results[0].device().is_cpu() && !call.inputs.empty();
  Backend& backend = backend_of(downloads ? call.inputs[0] : results[0]);
  log->meet(backend);
  const Work work = work_of(call, results);
  const int64_t launches_before = launch_count;
  std::unique_ptr<Timestamp> start = backend.timestamp();
  call.operation.evaluate(call, results);
  std::unique_ptr<Timestamp> end = backend.timestamp();
  const int64_t launches = backend.device().is_cpu() ? 1 : launch_count - launches_before;
  log->add({std::string(call.name()), &backend, launches, work, std::move(start), std::move(end)});
}

Profile profile() {
  const auto lock = brief_lock(&running);
  if (is_profiled()) fail<ValueError>("profile: another is running; stop it first");
  auto log = std::make_shared<Profile::Log>();
  running = log;
  return Profile(std::move(log));
}

void Profile::stop() { log_->stop(); }

std::vector<ProfileRow> Profile::rows() {
  stop();
  std::vector<ProfileRow> rows;
  for (const Entry& entry : log_->entries) {
    const Device device = entry.backend->device();
    auto row = std::ranges::find_if(rows, [&](const ProfileRow& each) {
      return each.name == entry.name && each.device == device;
    });
    if (row == rows.end()) row = rows.insert(row, {entry.name, device});
    row->calls += 1;
    row->launches += entry.launches;
    row->seconds += entry.microseconds() / 1e6;
    row->bytes += entry.work.bytes;
    row->flops += entry.work.flops;
  }
  std::ranges::stable_sort(rows, std::greater(), &ProfileRow::seconds);
  return rows;
}

std::string Profile::table() {
  const std::vector<ProfileRow> all = rows();
  size_t width = 6;
  for (const ProfileRow& row : all) width = std::max(width, row.name.size());
  std::string text = fmt::format("{:{}}  {:9} {:>7} {:>8} {:>10} {:>10}  rate", "kernel", width,
                                 "device", "calls", "launches", "total ms", "us a call");
  for (const ProfileRow& row : all) {
    text += fmt::format("\n{:{}}  {:9} {:7} {:8} {:10.3f} {:10.1f}  {}", row.name, width,
                        to_string(row.device), row.calls, row.launches, row.seconds * 1e3,
                        row.seconds * 1e6 / static_cast<double>(row.calls), rate_of(row));
  }
  return text;
}

void Profile::save_trace(const std::string& path) {
  stop();
  nlohmann::json events = nlohmann::json::array();
  std::map<Backend*, size_t> tracks;
  for (const auto& [backend, origin] : log_->origins) {
    const size_t track = tracks.emplace(backend, tracks.size()).first->second;
    events.push_back({{"ph", "M"},
                      {"name", "thread_name"},
                      {"pid", 0},
                      {"tid", track},
                      {"args", {{"name", to_string(backend->device())}}}});
  }
  for (const Entry& entry : log_->entries) {
    const Origin& origin = log_->origins.at(entry.backend);
    events.push_back(
        {{"ph", "X"},
         {"name", entry.name},
         {"pid", 0},
         {"tid", tracks.at(entry.backend)},
         {"ts", origin.microseconds + entry.start->microseconds_since(*origin.timestamp)},
         {"dur", entry.microseconds()},
         {"args",
          {{"launches", entry.launches},
           {"bytes", entry.work.bytes},
           {"flops", entry.work.flops}}}});
  }
  const nlohmann::json trace{{"traceEvents", std::move(events)}};
  replace_file("save_trace", path, {trace.dump()}, Durability::kSynced);
}

}  // namespace numweft
