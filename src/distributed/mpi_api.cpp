#include "distributed/mpi_api.h"

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <ranges>
#include <vector>

#include "base/shared_library.h"

namespace numweft::distributed {
namespace {

constexpr const char* kOpenMpi = "libmpi.so.40";
/// MPICH's library names. Debian uses the second.
constexpr std::array kMpich{"libmpi.so.12", "libmpich.so.12"};

/// The values that MPICH's mpi.h gives MPI_COMM_WORLD and the rest. Its ABI keeps them fixed.
namespace mpich {
constexpr MpiApi::Handle kCommWorld = 0x44000000;
constexpr MpiApi::Handle kByte = 0x4C00010D;
constexpr MpiApi::Handle kFloat = 0x4C00040A;
constexpr MpiApi::Handle kDouble = 0x4C00080B;
constexpr MpiApi::Handle kSum = 0x58000003;
constexpr MpiApi::Handle kErrorsReturn = 0x54000001;
constexpr MpiApi::Handle kInfoNull = 0x1C000000;
constexpr int kCommTypeShared = 1;
}  // namespace mpich
constexpr int kOpenMpiCommTypeShared = 0;

std::string setting(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

int count_in(const char* name) {
  return static_cast<int>(std::strtol(setting(name).c_str(), nullptr, 10));
}

/// The paths to try for the MPI library. It must match the launcher, so the lib folder beside each
/// `mpirun` on the PATH comes first.
std::vector<std::string> candidates(const std::vector<std::string>& names) {
  std::vector<std::filesystem::path> folders;
  const std::string path = setting("PATH");
  for (const auto entry : std::views::split(path, ':')) {
    const std::filesystem::path folder(entry.begin(), entry.end());
    std::error_code ignored;
    if (folder.is_absolute() && std::filesystem::exists(folder / "mpirun", ignored))
      folders.push_back(folder / "../lib");
  }
  folders.emplace_back();
  std::vector<std::string> paths;
  for (const std::filesystem::path& folder : folders) {
    for (const std::string& name : names) paths.push_back(folder / name);
  }
  return paths;
}

MpiApi declared(const SharedLibrary& library, int launched) {
  MpiApi api{mpich::kCommWorld, mpich::kByte,         mpich::kFloat,    mpich::kDouble,
             mpich::kSum,       mpich::kErrorsReturn, mpich::kInfoNull, mpich::kCommTypeShared,
             launched};
  const auto address = [&](const char* name) {
    return reinterpret_cast<uintptr_t>(library.symbol(name));
  };
  if (address("ompi_mpi_comm_world") != 0) {
    api = {address("ompi_mpi_comm_world"),
           address("ompi_mpi_byte"),
           address("ompi_mpi_float"),
           address("ompi_mpi_double"),
           address("ompi_mpi_op_sum"),
           address("ompi_mpi_errors_return"),
           address("ompi_mpi_info_null"),
           kOpenMpiCommTypeShared,
           launched};
  }
  library.find("MPI_Initialized", api.initialized);
  library.find("MPI_Init_thread", api.init_thread);
  library.find("MPI_Query_thread", api.query_thread);
  library.find("MPI_Finalized", api.finalized);
  library.find("MPI_Finalize", api.finalize);
  library.find("MPI_Abort", api.abort);
  library.find("MPI_Error_string", api.error_string);
  library.find("MPI_Comm_set_errhandler", api.set_errhandler);
  library.find("MPI_Comm_rank", api.rank);
  library.find("MPI_Comm_size", api.size);
  library.find("MPI_Comm_split", api.split);
  library.find("MPI_Comm_split_type", api.split_type);
  library.find("MPI_Allreduce", api.allreduce);
  library.find("MPI_Bcast", api.bcast);
  library.find("MPI_Allgather", api.allgather);
  library.find("MPI_Alltoall", api.alltoall);
  library.find("MPI_Iallgather", api.iallgather);
  library.find("MPI_Isend", api.isend);
  library.find("MPI_Recv", api.recv);
  library.find("MPI_Iprobe", api.iprobe);
  library.find("MPI_Test", api.test);
  library.find("MPI_Wait", api.wait);
  return api;
}

/// torchrun and its like describe a job by RANK and WORLD_SIZE, and MPI cannot connect that job's
/// processes. A program that mpirun has started may set the two for PyTorch's sake.
void refuse_torchrun(int launched) {
  const int processes = setting("RANK").empty() ? 0 : count_in("WORLD_SIZE");
  const bool has_mpi_launcher = launched > 0 || !setting("PMIX_RANK").empty();
  if (processes <= std::max(launched, 1)) return;
  if (has_mpi_launcher && setting("TORCHELASTIC_RUN_ID").empty()) return;
  fail<DeviceError>(
      "init: RANK and WORLD_SIZE say that torchrun or a launcher like it has started {0} "
      "processes, "
      "but only a job of MPI can be joined; start the program with `mpirun -n {0}`, or unset them "
      "to run alone",
      processes);
}

std::optional<MpiApi> find_mpi() {
  const int by_open_mpi = count_in("OMPI_COMM_WORLD_SIZE");
  const int by_hydra = count_in("PMI_SIZE");
  const int by_slurm = count_in("SLURM_STEP_NUM_TASKS");
  const int launched = by_open_mpi > 0 ? by_open_mpi
                       : by_hydra > 0  ? by_hydra
                       : by_slurm > 1  ? by_slurm
                                       : 0;
  refuse_torchrun(launched);
  std::vector<std::string> names;
  if (by_hydra == 0 || by_open_mpi > 0) names.emplace_back(kOpenMpi);
  if (by_open_mpi == 0) names.insert(names.end(), kMpich.begin(), kMpich.end());
  for (const std::string& name : names) {
    // Open MPI's plug-ins look for its symbols among the global ones.
    const SharedLibrary present(name, {.is_global = true, .only_if_loaded = true});
    if (!present.is_open()) continue;
    const MpiApi api = declared(present, launched);
    int is_started = 0;
    api.initialized(&is_started);
    if (is_started != 0 || launched > 0) return api;
  }
  if (launched == 0 && setting("PMIX_RANK").empty()) return std::nullopt;

  const std::string chosen = setting("NUMWEFT_MPI");
  std::string failure;
  for (const std::string& path : chosen.empty() ? candidates(names) : std::vector{chosen}) {
    const SharedLibrary library(path, {.is_global = true});
    if (library.is_open()) return declared(library, launched);
    failure = library.failure();
  }
  fail<DeviceError>(
      "init: a launcher started this process, but its MPI library was not found ({}); set "
      "NUMWEFT_MPI to "
      "the library's path",
      failure);
}

}  // namespace

void MpiApi::check(int code) const {
  if (code == 0) return;
  std::array<char, 4096> text{};
  int length = 0;
  error_string(code, text.data(), &length);
  fail<DeviceError>("MPI failed: {}", text.data());
}

const MpiApi* load_mpi() {
  static const std::optional<MpiApi> kApi = find_mpi();
  return kApi ? &*kApi : nullptr;
}

}  // namespace numweft::distributed
