// A stand-in for NVIDIA's driver, with two Hopper cards and a Blackwell one. It runs no kernel, and
// writes a line to a log for each call that a test looks for. Queued work counts as unfinished
// until the host waits, or the test calls finish_work.

#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { kInvalidValue = 1, kOutOfMemory = 2, kInvalidContext = 201, kNotReady = 600 };
enum { kCards = 3, kMostAllocations = 4096, kAllStreams = -1 };
static const size_t kCardBytes = (size_t)8 << 30;

// A context is its card's number plus one, and a stream is a number too.
static _Thread_local intptr_t context;
#define NEEDS_CONTEXT if (context == 0) return kInvalidContext

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static char log_text[1 << 20];
static size_t log_length;
static _Atomic long queued, finished;

void log_line(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  pthread_mutex_lock(&mutex);
  if (log_length + 256 > sizeof log_text) abort();
  log_length += vsprintf(log_text + log_length, format, arguments);
  log_text[log_length++] = '\n';
  pthread_mutex_unlock(&mutex);
  va_end(arguments);
}

const char* take_log(void) {
  log_text[log_length] = 0;
  log_length = 0;
  return log_text;
}

void finish_work(void) { finished = queued; }

static int block_host(void) {
  NEEDS_CONTEXT;
  log_line("block");
  finish_work();
  return 0;
}

// Cards and contexts.

int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int* version) { return *version = 13000, 0; }
int cuGetErrorName(int status, const char** name) { return kInvalidValue; }
int cuGetErrorString(int status, const char** text) { return kInvalidValue; }
int cuDeviceGetCount(int* count) { return *count = kCards, 0; }
int cuDeviceGet(int* device, int index) { return *device = index, 0; }
int cuDeviceGetName(char* name, int size, int device) { return strcpy(name, "Stand-in"), 0; }
int cuDeviceTotalMem_v2(size_t* bytes, int device) { return *bytes = kCardBytes, 0; }

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  enum { kProcessors = 16, kBusBits = 37, kMajor = 75, kMinor = 76, kSharedBytes = 97 };
  switch (attribute) {
    case kProcessors: return *value = 132, 0;
    case kBusBits: return *value = 5120, 0;
    case kMajor: return *value = device < 2 ? 9 : 10, 0;
    case kMinor: return *value = 0, 0;
    case kSharedBytes: return *value = 227 << 10, 0;
    default: return *value = 2000000, 0;  // The two clocks.
  }
}

int cuDevicePrimaryCtxRetain(intptr_t* handle, int device) {
  log_line("retain %d", device);
  return *handle = device + 1, 0;
}
int cuCtxGetCurrent(intptr_t* handle) { return *handle = context, 0; }
int cuCtxSetCurrent(intptr_t handle) { return context = handle, 0; }
int cuCtxSynchronize(void) { return block_host(); }

// Memory. A card's is the host's, and costs nothing until it is touched.

static struct Allocation {
  char* start;
  size_t bytes;
  int card;
} allocations[kMostAllocations];

static struct Allocation* allocation_at(const char* address) {
  for (struct Allocation* each = allocations; each < allocations + kMostAllocations; ++each) {
    if (address >= each->start && address < each->start + each->bytes) return each;
  }
  return NULL;
}

size_t bytes_held(void) {
  size_t total = 0;
  for (int i = 0; i < kMostAllocations; ++i) total += allocations[i].bytes;
  return total;
}

int cuMemAlloc_v2(char** address, size_t bytes) {
  NEEDS_CONTEXT;
  log_line("allocate %zu", bytes);
  if (bytes_held() + bytes > kCardBytes) return kOutOfMemory;
  *address =
      mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  pthread_mutex_lock(&mutex);
  int i = 0;
  while (allocations[i].bytes != 0) {
    if (++i == kMostAllocations) abort();
  }
  allocations[i] = (struct Allocation){*address, bytes, context - 1};
  pthread_mutex_unlock(&mutex);
  return 0;
}

int cuMemFree_v2(char* address) {
  NEEDS_CONTEXT;
  struct Allocation* const found = allocation_at(address);
  log_line("free %zu", found->bytes);
  munmap(address, found->bytes);
  *found = (struct Allocation){0};
  return 0;
}

int cuMemGetInfo_v2(size_t* unused, size_t* total) {
  NEEDS_CONTEXT;
  return *unused = kCardBytes - bytes_held(), *total = kCardBytes, 0;
}

int cuPointerGetAttribute(void* value, int attribute, const char* address) {
  enum { kOrdinal = 9, kRangeSize = 12 };
  const struct Allocation* const found = allocation_at(address);
  if (found != NULL && attribute == kOrdinal) return *(int*)value = found->card, 0;
  if (found != NULL && attribute == kRangeSize) return *(size_t*)value = found->bytes, 0;
  return kInvalidValue;
}

int cuMemHostAlloc(void** address, size_t bytes, unsigned flags) {
  NEEDS_CONTEXT;
  return *address = malloc(bytes), 0;
}

static int copy(void* to, const void* from, size_t bytes, const char* on_card) {
  const struct Allocation* const found = allocation_at(on_card);
  if (found == NULL || found->card != context - 1) return kInvalidContext;
  return memcpy(to, from, bytes), 0;
}
int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, intptr_t stream) {
  return copy(to, from, bytes, to);
}
int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, intptr_t stream) {
  return copy(to, from, bytes, from);
}

// Streams and events.

struct Event {
  intptr_t stream;
  long work;
};

int cuStreamCreate(intptr_t* stream, unsigned flags) {
  static _Atomic intptr_t last = 100;
  NEEDS_CONTEXT;
  return *stream = ++last, 0;
}
int cuStreamSynchronize(intptr_t stream) { return block_host(); }
int cuStreamQuery(intptr_t stream) {
  NEEDS_CONTEXT;
  return queued > finished ? kNotReady : 0;
}
int cuStreamWaitEvent(intptr_t stream, const struct Event* event, unsigned flags) {
  NEEDS_CONTEXT;
  return log_line("wait %ld %ld", stream, event->stream), 0;
}

int cuEventCreate(struct Event** event, unsigned flags) {
  NEEDS_CONTEXT;
  return *event = calloc(1, sizeof **event), 0;
}
int cuEventDestroy_v2(struct Event* event) { return free(event), 0; }
int cuEventRecord(struct Event* event, intptr_t stream) {
  NEEDS_CONTEXT;
  return *event = (struct Event){stream, queued}, 0;
}
#ifndef BEFORE_CUDA_12_5
int cuCtxRecordEvent(intptr_t handle, struct Event* event) {
  return cuEventRecord(event, kAllStreams);
}
#endif
int cuEventQuery(const struct Event* event) { return event->work > finished ? kNotReady : 0; }
int cuEventSynchronize(const struct Event* event) {
  if (event->work <= finished) return 0;
  log_line("block");
  return finished = event->work, 0;
}
int cuEventElapsedTime(float* time, void* start, void* end) { return *time = 0, 0; }

// Kernels. A function is its name.

int cuModuleLoadData(void** module, const void* image) {
  NEEDS_CONTEXT;
  return 0;
}
int cuModuleGetFunction(char** function, void* module, const char* name) {
  return *function = strdup(name), 0;
}
int cuFuncGetModule(void** module, void* function) { return 0; }
int cuModuleUnload(void* module) { return 0; }
int cuFuncGetAttribute(int* value, int attribute, void* function) { return *value = 0, 0; }
int cuFuncSetAttribute(void* function, int attribute, int value) { return 0; }

struct LaunchConfig {
  unsigned sizes[7];
  intptr_t stream;
};

int cuLaunchKernelEx(const struct LaunchConfig* config, const char* function, void** arguments,
                     void** extra) {
  NEEDS_CONTEXT;
  ++queued;
  log_line("launch %ld %ld", context - 1, config->stream);
  // The one user's kernel that the tests launch takes a tensor map, and nothing else.
  const int one_map[] = {1, 'v', 0, 128};
  if (strcmp(function, "numweft_describe") == 0)
    memcpy(*(void**)arguments[0], one_map, sizeof one_map);
  if (strcmp(function, "takes_map") == 0)
    log_line("map %lu %lu", ((uint64_t*)arguments[0])[0], ((uint64_t*)arguments[0])[1]);
  return 0;
}

// A map has all its bits set.
int cuTensorMapEncodeTiled(void* map) {
  NEEDS_CONTEXT;
  return memset(map, 0xFF, 128), 0;
}
int cuTensorMapEncodeIm2col(void* map) { return cuTensorMapEncodeTiled(map); }

#define DOES_NOTHING(name) int name(void) { return context == 0 ? kInvalidContext : 0; }
DOES_NOTHING(cuGraphCreate)
DOES_NOTHING(cuGraphDestroy)
DOES_NOTHING(cuGraphAddKernelNode_v2)
DOES_NOTHING(cuGraphKernelNodeSetAttribute)
DOES_NOTHING(cuGraphInstantiateWithFlags)
DOES_NOTHING(cuGraphExecKernelNodeSetParams_v2)
DOES_NOTHING(cuGraphLaunch)
DOES_NOTHING(cuGraphExecDestroy)
