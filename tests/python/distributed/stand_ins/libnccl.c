// A stand-in for NCCL. It moves nothing, and writes each collective to the stand-in driver's log.
// A communicator is a number, counted in the order in which this process has made them.

#include <stddef.h>
#include <stdint.h>

void log_line(const char* format, ...);
int cuCtxGetCurrent(intptr_t* context);

struct UniqueId {
  char bytes[128];
};

// NCCL works on the card of the calling thread's context.
static int status(void) {
  intptr_t context = 0;
  cuCtxGetCurrent(&context);
  return context == 0;
}

static int note(const char* name, intptr_t communicator, size_t count, intptr_t stream) {
  log_line("nccl %s %ld %zu %ld", name, communicator, count, stream);
  return status();
}

const char* ncclGetErrorString(int code) { return "the thread has no context"; }
int ncclGetUniqueId(struct UniqueId* id) { return 0; }
int ncclGroupStart(void) { return 0; }
int ncclGroupEnd(void) { return 0; }

int ncclCommInitRank(intptr_t* communicator, int size, struct UniqueId id, int rank) {
  static intptr_t made;
  *communicator = ++made;
  return status();
}

int ncclAllReduce(void* from, void* to, size_t count, int type, int op, intptr_t communicator,
                  intptr_t stream) {
  return note("all_reduce", communicator, count, stream);
}
int ncclBroadcast(void* from, void* to, size_t count, int type, int root, intptr_t communicator,
                  intptr_t stream) {
  return note("broadcast", communicator, count, stream);
}
int ncclAllGather(void* from, void* to, size_t count, int type, intptr_t communicator,
                  intptr_t stream) {
  return note("all_gather", communicator, count, stream);
}
int ncclSend(void* from, size_t count, int type, int peer, intptr_t communicator, intptr_t stream) {
  return note("send", communicator, count, stream);
}
int ncclRecv(void* to, size_t count, int type, int peer, intptr_t communicator, intptr_t stream) {
  return note("recv", communicator, count, stream);
}
