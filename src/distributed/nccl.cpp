// NCCL 2, opened at run time. Its work goes on this thread's stream.

#include <array>
#include <cstdlib>

#include "base/shared_library.h"
#include "core/backend.h"
#include "distributed/transport.h"
#include "numweft/creation.h"
#include "numweft/exchange.h"

namespace numweft::distributed {
namespace {

struct NcclApi {
  using Comm = void*;
  struct UniqueId {
    char bytes[128];
  };
  enum Type : int32_t { kByte = 1, kFloat32 = 7, kFloat64 = 8 };  // NOLINT(performance-enum-size)
  static constexpr int kSum = 0;

  NcclApi() {
    const char* const chosen = std::getenv("NUMWEFT_NCCL");
    SharedLibrary library(chosen != nullptr && *chosen != '\0' ? chosen : "libnccl.so.2");
    // Fall back to NVIDIA's NCCL wheel, which pip installs beside our package.
    if (!library.is_open() && chosen == nullptr)
      library = SharedLibrary(folder_of(&connect_nccl) / "../nvidia/nccl/lib/libnccl.so.2");
    if (!library.is_open())
      fail<DeviceError>(
          "init: NCCL was not found; install it, or set NUMWEFT_NCCL to the library's path");
    library.find("ncclGetErrorString", error_string);
    library.find("ncclGetUniqueId", unique_id);
    library.find("ncclCommInitRank", init_rank);
    library.find("ncclAllReduce", all_reduce);
    library.find("ncclBroadcast", broadcast);
    library.find("ncclAllGather", all_gather);
    library.find("ncclSend", send);
    library.find("ncclRecv", recv);
    library.find("ncclGroupStart", group_start);
    library.find("ncclGroupEnd", group_end);
  }

  void check(int code) const {
    if (code != 0) fail<DeviceError>("NCCL failed: {}", error_string(code));
  }

  const char* (*error_string)(int);
  int (*unique_id)(UniqueId*);
  int (*init_rank)(Comm*, int size, UniqueId, int rank);
  int (*all_reduce)(const void*, void*, size_t count, Type, int op, Comm, intptr_t stream);
  int (*broadcast)(const void*, void*, size_t count, Type, int root, Comm, intptr_t stream);
  int (*all_gather)(const void*, void*, size_t count, Type, Comm, intptr_t stream);
  int (*send)(const void*, size_t count, Type, int peer, Comm, intptr_t stream);
  int (*recv)(void*, size_t count, Type, int peer, Comm, intptr_t stream);
  int (*group_start)();
  int (*group_end)();
};

class Nccl final : public Transport {
 public:
  Nccl(const NcclApi& api, Communicator& ranks, Tensor turn)
      : api_(api), backend_(backend_of(turn)), size_(ranks.size), turn_(std::move(turn)) {
    const Tensor id = zeros({sizeof(NcclApi::UniqueId)}, {uint8, Device()});
    auto* const bytes = static_cast<NcclApi::UniqueId*>(id.data());
    if (ranks.rank == 0)
      backend_.run_foreign({}, {}, [&](intptr_t /*stream*/) { api.check(api.unique_id(bytes)); });
    ranks.broadcast(id, 0);
    backend_.run_foreign({}, {}, [&](intptr_t /*stream*/) {
      api.check(api.init_rank(&comm_, size_, *bytes, ranks.rank));
    });
  }

  Device device() const override { return backend_.device(); }

  void sum(const Tensor& x, const Tensor& total) override {
    const DType real = real_dtype(x.dtype());
    run(x, total, [&](intptr_t stream) {
      return api_.all_reduce(address_of(x), address_of(total), x.nbytes() / itemsize(real),
                             real == float32 ? NcclApi::kFloat32 : NcclApi::kFloat64, NcclApi::kSum,
                             comm_, stream);
    });
  }
  void broadcast(const Tensor& x, int root) override {
    run(x, x, [&](intptr_t stream) {
      return api_.broadcast(address_of(x), address_of(x), x.nbytes(), NcclApi::kByte, root, comm_,
                            stream);
    });
  }
  void all_gather(const Tensor& x, const Tensor& all) override {
    run(x, all, [&](intptr_t stream) {
      return api_.all_gather(address_of(x), address_of(all), x.nbytes(), NcclApi::kByte, comm_,
                             stream);
    });
  }
  void all_to_all(const Tensor& x, const Tensor& all) override {
    run(x, all, [&](intptr_t stream) {
      const int64_t bytes = x.nbytes() / size_;
      api_.check(api_.group_start());
      // ncclGroupEnd reports an error from any call in the group, so the calls are not checked one
      // by one.
      for (int peer = 0; peer < size_; ++peer) {
        api_.send(address_of(x) + peer * bytes, bytes, NcclApi::kByte, peer, comm_, stream);
        api_.recv(address_of(all) + peer * bytes, bytes, NcclApi::kByte, peer, comm_, stream);
      }
      return api_.group_end();
    });
  }

 private:
  void run(const Tensor& read, const Tensor& written, FunctionRef<int(intptr_t)> call) const {
    backend_.run_foreign({&read, 1}, std::array{written, turn_},
                         [&](intptr_t stream) { api_.check(call(stream)); });
  }

  const NcclApi& api_;
  Backend& backend_;
  int size_;
  /// An empty array that every call of every communicator counts as writing, so that the calls run
  /// on the card one after another, whatever their streams. NCCL's kernels wait for their peers,
  /// and two that ran in different orders on different cards would wait for ever.
  Tensor turn_;
  NcclApi::Comm comm_ = nullptr;
};

}  // namespace

std::unique_ptr<Transport> connect_nccl(Communicator& ranks, Device device) {
  static const NcclApi kApi;
  // A rank uses only one card with NCCL, so all its communicators can share this array.
  static const Tensor kTurn = wrap_memory(nullptr, uint8, {0}, {.device = device});
  return std::make_unique<Nccl>(kApi, ranks, kTurn);
}

}  // namespace numweft::distributed
