// Streams and events.

#include <chrono>

#include "base/errors.h"
#include "core/backend.h"
#include "numweft/core/device.h"

namespace numweft {
namespace {

class HostTimestamp final : public Timestamp {
 public:
  void wait() const override {}
  double microseconds_since(const Timestamp& earlier) const override {
    const auto gap = time_ - static_cast<const HostTimestamp&>(earlier).time_;
    return std::chrono::duration<double, std::micro>(gap).count();
  }

 private:
  std::chrono::steady_clock::time_point time_ = std::chrono::steady_clock::now();
};

}  // namespace

Stream::Stream(Device device)
    : Stream(device, std::make_shared<int>(backend_of(device).next_stream())) {}

Stream Stream::from_handle(intptr_t handle, Device device) {
  return {device, backend_of(device).borrow_stream(handle)};
}

std::shared_ptr<const int> Backend::borrow_stream(intptr_t /*native_stream*/) {
  fail<ValueError>("from_handle: takes a stream of a CUDA device, not of {}", device_);
}

intptr_t Stream::handle() const {
  const StreamScope scope(*this);
  return backend_of(device_).native_stream();
}

void Stream::synchronize() const { backend_of(device_).synchronize_stream(*id_); }

void Stream::wait(const Event& event) const {
  if (event.device_ != device_)
    fail<ValueError>("wait: the event is on {}, and the stream on {}", event.device_, device_);
  const StreamScope scope(*this);
  event.timestamp_->make_stream_wait();
}

StreamScope::StreamScope(const Stream& stream)
    : stream_(stream), previous_id_(backend_of(stream.device_).exchange_stream(*stream.id_)) {}
// NOLINTNEXTLINE(bugprone-exception-escape): the constructor has found this device.
StreamScope::~StreamScope() { backend_of(stream_.device_).exchange_stream(previous_id_); }

std::unique_ptr<Timestamp> Backend::timestamp() {
  synchronize();
  return std::make_unique<HostTimestamp>();
}

Event::Event(Device device) : device_(device), timestamp_(backend_of(device).timestamp()) {}

void Event::synchronize() const { timestamp_->wait(); }

double Event::seconds_since(const Event& earlier) const {
  if (earlier.device_ != device_) {
    fail<ValueError>("seconds_since: the events are on different devices: {} and {}", device_,
                     earlier.device_);
  }
  return timestamp_->microseconds_since(*earlier.timestamp_) / 1e6;
}

}  // namespace numweft
