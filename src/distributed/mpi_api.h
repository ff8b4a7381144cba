#pragma once

// The part of MPI that we call. It is opened at run time, and may be Open MPI, whose handles are
// addresses, or MPICH or one of its kin, whose handles are 32-bit numbers. Both kinds are passed in
// a register, and on a little-endian machine either can be written into a zeroed word.

#include <array>
#include <cstdint>

namespace numweft::distributed {

struct MpiApi {
  using Handle = uintptr_t;
  /// A buffer that is larger than the MPI_Status of either implementation.
  using Status = std::array<int64_t, 8>;
  static constexpr int kThreadMultiple = 3;

  Handle world;
  Handle byte;
  Handle float32;
  Handle float64;
  Handle sum;
  Handle errors_return;
  Handle no_info;
  int shares_memory;
  /// How many processes the launcher says there are, or 0.
  int launched;

  int (*initialized)(int*);
  int (*init_thread)(int*, char***, int required, int* provided);
  int (*query_thread)(int*);
  int (*finalized)(int*);
  int (*finalize)();
  int (*abort)(Handle, int code);
  int (*error_string)(int code, char* text, int* length);
  int (*set_errhandler)(Handle, Handle);
  int (*rank)(Handle, int*);
  int (*size)(Handle, int*);
  int (*split)(Handle, int color, int key, Handle*);
  int (*split_type)(Handle, int type, int key, Handle info, Handle*);
  int (*allreduce)(const void*, void*, int count, Handle type, Handle op, Handle);
  int (*bcast)(void*, int count, Handle type, int root, Handle);
  int (*allgather)(const void*, int, Handle, void*, int, Handle, Handle);
  int (*alltoall)(const void*, int, Handle, void*, int, Handle, Handle);
  int (*iallgather)(const void*, int, Handle, void*, int, Handle, Handle, Handle* request);
  int (*isend)(const void*, int count, Handle type, int to, int tag, Handle, Handle* request);
  int (*recv)(void*, int count, Handle type, int from, int tag, Handle, Status*);
  int (*iprobe)(int from, int tag, Handle, int* found, Status*);
  int (*test)(Handle* request, int* is_done, Status*);
  int (*wait)(Handle* request, Status*);

  /// If `code` is an error, throws a DeviceError with MPI's message for it.
  void check(int code) const;
};

/// Null if no launcher has started this process, and nothing else in it has started MPI.
const MpiApi* load_mpi();

}  // namespace numweft::distributed
