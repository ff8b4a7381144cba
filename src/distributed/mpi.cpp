// The MPI transport. Before each collective the ranks exchange a Line of text that describes the
// call, and each point-to-point array is preceded by a Header. A rank that exits sends a final Line
// and Header, its "farewell", so that a rank which is waiting for it gets an error and does not
// hang.

#include <cstdio>
#include <cstdlib>
#include <list>
#include <mutex>
#include <thread>

#include "base/errors.h"
#include "base/process.h"
#include "core/storage.h"
#include "distributed/mpi_api.h"
#include "distributed/transport.h"
#include "numweft/creation.h"

namespace numweft::distributed {
namespace {

using Handle = MpiApi::Handle;

struct Line {
  explicit Line(const std::string& whole = "", bool offers = false)
      : hash(std::hash<std::string>()(whole)), is_offer(offers) {
    whole.copy(text.data(), text.size() - 1);
  }
  bool is_farewell() const { return text[0] == 0; }

  uint64_t hash;
  bool is_offer;
  std::array<char, 119> text{};
};

struct Header {
  /// A negative `ndim` marks the farewell of a rank that is exiting.
  int32_t ndim = -1;
  int32_t dtype = 0;
  std::array<int64_t, kMaxDimensions> shape{};
};

class MpiCommunicator final : public Communicator {
 public:
  MpiCommunicator(const MpiApi& api, Handle handle, int local) : api_(api), handle_(handle) {
    api.check(api.set_errhandler(handle, api.errors_return));
    api.check(api.rank(handle, &rank));
    api.check(api.size(handle, &size));
    local_rank = local;
    lines_.resize(size);
    has_left_.resize(size);
    const std::lock_guard lock(registry().mutex);
    registry().all.push_back(this);
  }

  void sum(const Tensor& x, const Tensor& total) override {
    api_.check(api_.allreduce(address_of(x), address_of(total), static_cast<int>(x.size()),
                              x.dtype() == float32 ? api_.float32 : api_.float64, api_.sum,
                              handle_));
  }
  void broadcast(const Tensor& x, int root) override {
    api_.check(api_.bcast(address_of(x), static_cast<int>(x.nbytes()), api_.byte, root, handle_));
  }
  void all_gather(const Tensor& x, const Tensor& all) override { exchange(api_.allgather, x, all); }
  void all_to_all(const Tensor& x, const Tensor& all) override { exchange(api_.alltoall, x, all); }

  void agree(std::string_view name, const std::string& description) override {
    has_declined_ = false;
    while (const std::optional<int> other = compare_lines(name, Line(description))) {
      if (std::ranges::any_of(lines_, &Line::is_offer)) continue;
      fail<ValueError>("{}: the ranks disagree: rank 0 calls {}, and rank {} calls {}", name,
                       lines_[0].text.data(), *other, lines_[*other].text.data());
    }
  }

  bool offer(std::string_view name, const std::string& description) override {
    has_declined_ = has_declined_ || compare_lines(name, Line(description, true)).has_value();
    return !has_declined_;
  }

  void send(const Tensor& x, int destination) override {
    const std::lock_guard lock(sending_);
    std::erase_if(parcels_, [&](PendingSend& parcel) { return is_delivered(parcel); });
    Header header{x.ndim(), static_cast<int32_t>(x.dtype())};
    std::ranges::copy(x.shape(), header.shape.begin());
    PendingSend& parcel = post_header(header, destination);
    parcel.array = x;
    for (int64_t at = 0; at < x.nbytes(); at += kMostBytes) {
      api_.check(api_.isend(address_of(x) + at, piece_at(x, at), api_.byte, destination, 0, handle_,
                            &parcel.requests.emplace_back()));
    }
  }

  Tensor receive(int source) override {
    const std::lock_guard lock(receiving_);
    const std::optional<Tensor> x = next_from(source);
    if (!x) fail<DeviceError>("recv: rank {} has ended", source);
    return *x;
  }

  Communicator& split(int color, int key) override {
    Handle part = 0;
    api_.check(api_.split(handle_, color, key, &part));
    return *new MpiCommunicator(api_, part, local_rank);
  }

  /// Tells every group that this rank is exiting, and returns once each of their ranks has answered
  /// with a farewell of its own.
  static void shut_down() {
    for (MpiCommunicator* const group : registry().all) {
      if (group->first_to_leave_ < 0) group->post_line(Line());
      for (int other = 0; other < group->size; ++other) group->post_header({}, other);
    }
    // Poll all the groups and block on none, because another rank may be waiting in any of them.
    while (std::ranges::count_if(registry().all, &MpiCommunicator::poll_shutdown) > 0)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }

 private:
  struct Registry {
    std::mutex mutex;
    std::vector<MpiCommunicator*> all;
  };
  static Registry& registry() {
    static auto* const instance = new Registry;
    return *instance;
  }

  /// A send in flight. It keeps alive the buffers that MPI may still be reading.
  struct PendingSend {
    Header header;
    Tensor array{};
    std::vector<Handle> requests{};
  };

  static int piece_at(const Tensor& x, int64_t at) {
    return static_cast<int>(std::min(kMostBytes, x.nbytes() - at));
  }

  void exchange(decltype(MpiApi::allgather) call, const Tensor& x, const Tensor& all) const {
    const auto bytes = static_cast<int>(all.nbytes() / size);
    api_.check(call(address_of(x), bytes, api_.byte, address_of(all), bytes, api_.byte, handle_));
  }

  /// Fills `lines_`, and gives the first rank whose line differs from rank 0's.
  std::optional<int> compare_lines(std::string_view name, const Line& line) {
    if (first_to_leave_ < 0) {
      post_line(line);
      MpiApi::Status status;
      api_.check(api_.wait(&agreement_, &status));
      const auto farewell = std::ranges::find_if(lines_, &Line::is_farewell);
      if (farewell != lines_.end()) first_to_leave_ = static_cast<int>(farewell - lines_.begin());
    }
    if (first_to_leave_ >= 0) fail<DeviceError>("{}: rank {} has ended", name, first_to_leave_);
    for (int other = 1; other < size; ++other) {
      if (lines_[other].hash != lines_[0].hash) return other;
    }
    return std::nullopt;
  }

  /// Always use the nonblocking all-gather. A farewell must not block, and MPI does not match a
  /// blocking collective with a nonblocking one.
  void post_line(const Line& line) {
    own_line_ = line;
    api_.check(api_.iallgather(&own_line_, sizeof(Line), api_.byte, lines_.data(), sizeof(Line),
                               api_.byte, handle_, &agreement_));
  }

  PendingSend& post_header(const Header& header, int destination) {
    PendingSend& parcel = parcels_.emplace_back(header);
    api_.check(api_.isend(&parcel.header, sizeof(Header), api_.byte, destination, 0, handle_,
                          &parcel.requests.emplace_back()));
    return parcel;
  }

  /// It is safe to test a finished request again: MPI resets it to the null request, which tests as
  /// finished.
  bool is_done(Handle& request) const {
    int answer = 0;
    MpiApi::Status status;
    api_.check(api_.test(&request, &answer, &status));
    return answer != 0;
  }
  bool is_delivered(PendingSend& parcel) const {
    return std::ranges::all_of(parcel.requests, [&](Handle& request) { return is_done(request); });
  }

  std::optional<Tensor> next_from(int source) {
    Header header;
    MpiApi::Status status;
    if (!has_left_[source])
      api_.check(api_.recv(&header, sizeof header, api_.byte, source, 0, handle_, &status));
    has_left_[source] = header.ndim < 0;
    if (has_left_[source]) return std::nullopt;
    const Tensor x = empty(std::span<const int64_t>(header.shape.data(), header.ndim),
                           {static_cast<DType>(header.dtype), Device()});
    for (int64_t at = 0; at < x.nbytes(); at += kMostBytes)
      api_.check(
          api_.recv(address_of(x) + at, piece_at(x, at), api_.byte, source, 0, handle_, &status));
    return x;
  }

  /// Makes progress on the shutdown without blocking, and returns whether anything is still
  /// pending.
  bool poll_shutdown() {
    for (int source = 0; source < size; ++source) {
      int is_waiting = 0;
      MpiApi::Status status;
      if (!has_left_[source]) api_.check(api_.iprobe(source, 0, handle_, &is_waiting, &status));
      if (is_waiting != 0 && next_from(source))
        std::fprintf(stderr, "numweft: rank %d ends without receiving an array from rank %d\n",
                     rank, source);
    }
    std::erase_if(parcels_, [&](PendingSend& parcel) { return is_delivered(parcel); });
    return !is_done(agreement_) || !parcels_.empty() || std::ranges::count(has_left_, false) > 0;
  }

  const MpiApi& api_;
  Handle handle_;
  Line own_line_;
  std::vector<Line> lines_;
  Handle agreement_ = 0;
  int first_to_leave_ = -1;
  /// Whether an offer has failed since the last agreement.
  bool has_declined_ = false;
  std::mutex sending_;
  std::list<PendingSend> parcels_;
  std::mutex receiving_;
  std::vector<bool> has_left_;
};

struct Membership {
  const MpiApi& api;
  int64_t process;
  int rank;
  bool has_started_mpi;
};

void leave(int exit_status, void* argument) {
  const auto& [api, process, rank, has_started_mpi] = *static_cast<Membership*>(argument);
  int is_over = 0;
  if (process_id() != process || api.finalized(&is_over) != 0 || is_over != 0) return;
  try {
    if (exit_status == 0) {
      MpiCommunicator::shut_down();
      if (has_started_mpi) api.finalize();
      return;
    }
    std::fprintf(stderr, "numweft: rank %d failed with status %d, so the job ends\n", rank,
                 exit_status);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "numweft: rank %d could not leave: %s\n", rank, error.what());
  }
  std::fflush(nullptr);
  api.abort(api.world, exit_status != 0 ? exit_status : 1);
}

Communicator* join(const MpiApi& api) {
  int was_started = 0;
  int threads = 0;
  api.initialized(&was_started);
  api.check(was_started != 0
                ? api.query_thread(&threads)
                : api.init_thread(nullptr, nullptr, MpiApi::kThreadMultiple, &threads));
  if (threads != MpiApi::kThreadMultiple)
    fail<DeviceError>("init: MPI runs without MPI_THREAD_MULTIPLE");
  // Work on a duplicate of MPI_COMM_WORLD, so that our messages never match those of the program's
  // own MPI calls.
  Handle copy = 0;
  Handle machine = 0;
  int local_rank = 0;
  api.check(api.split(api.world, 0, 0, &copy));
  api.check(api.split_type(copy, api.shares_memory, 0, api.no_info, &machine));
  api.check(api.rank(machine, &local_rank));
  auto* const world = new MpiCommunicator(api, copy, local_rank);
  call_at_exit(leave, new Membership{api, process_id(), world->rank, was_started == 0});
  if (api.launched > 0 && api.launched != world->size) {
    fail<DeviceError>(
        "init: {} processes were launched, but MPI sees {}; set NUMWEFT_MPI to the launcher's own "
        "library",
        api.launched, world->size);
  }
  return world;
}

}  // namespace

Communicator* mpi_world() {
  static Communicator* const world = load_mpi() != nullptr ? join(*load_mpi()) : nullptr;
  return world;
}

}  // namespace numweft::distributed
