// What threads do about signals, and about the interpreter's exit.
//
// Before 3.14, Python ends a daemon thread that asks for the GIL during exit with `pthread_exit`.
// That unwinds the stack, through destructors that need the GIL and functions that may not throw,
// and so aborts the process. Here such a thread sleeps instead until the process ends, as in 3.14.
// The linker sends this module's calls of the functions that take the GIL or run Python code, those
// of nanobind among them, through the wrappers below. python/CMakeLists.txt lists them.

#include "threads.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <ctime>
#include <thread>

#include "define.h"

namespace numweft::python {
namespace {

using namespace std::chrono_literals;

/// The only one on which Python runs signal handlers, and the one that ends the interpreter.
pthread_t main_thread = pthread_self();
std::atomic<bool> interpreter_has_ended = false;

/// How many of the calls that this thread is inside have released the GIL.
thread_local int own_open_calls = 0;
/// The same for all threads. It changes only under the GIL.
int open_calls = 0;
/// Those that will never go on.
std::atomic<int> parked_calls = 0;

bool is_main_thread() { return pthread_equal(pthread_self(), main_thread) != 0; }

[[noreturn]] void park() {
  parked_calls += own_open_calls;
  while (true) pause();
}

/// For a function of Python's, in which no exception but that of `pthread_exit` can begin.
template <class Result, class... Parameters>
Result call_or_park(Result (*function)(Parameters...), Parameters... arguments) {
  try {
    return function(arguments...);
  } catch (...) {
    park();
  }
}

/// The drivers' exit handlers come next, and would free what a working thread still uses. The wait
/// is bounded, since a thread may be blocked for good, as in a `recv`.
void wait_for_daemon_threads() {
  interpreter_has_ended = true;
  const auto deadline = std::chrono::steady_clock::now() + 3s;
  while (parked_calls + own_open_calls < open_calls && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(1ms);
}

/// It is cheaper to read than the exact clock, and a plan reads it between any two kernels.
std::chrono::nanoseconds coarse_time() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

/// Taking the GIL may mean waiting for it, so that is done only now and then.
void check_for_interruption() {
  if (!is_main_thread()) {
    if (interpreter_has_ended && own_open_calls > 0) park();
    return;
  }
  static std::chrono::nanoseconds next{};
  if (coarse_time() < next || !nb::is_alive()) return;
  const nb::gil_scoped_acquire acquired;
  next = coarse_time() + 100ms;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

}  // namespace

void watch_signals_and_exit() {
  main_thread =
      nb::cast<pthread_t>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  pthread_atfork(nullptr, nullptr, [] {
    main_thread = pthread_self();
    open_calls = own_open_calls;
  });
  Py_AtExit(wait_for_daemon_threads);
  detail::set_interruption_check(check_for_interruption);
}

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names
extern "C" {

decltype(PyEval_SaveThread) __real_PyEval_SaveThread;
PyThreadState* __wrap_PyEval_SaveThread() {
  ++own_open_calls;
  ++open_calls;
  return __real_PyEval_SaveThread();
}

decltype(PyEval_RestoreThread) __real_PyEval_RestoreThread;
void __wrap_PyEval_RestoreThread(PyThreadState* state) {
  call_or_park(__real_PyEval_RestoreThread, state);
  --own_open_calls;
  --open_calls;
}

decltype(PyGILState_Ensure) __real_PyGILState_Ensure;
PyGILState_STATE __wrap_PyGILState_Ensure() {
  // Late in the exit, the state that the real function reads is gone.
  if (Py_IsInitialized() == 0 && !is_main_thread()) park();
  return call_or_park(__real_PyGILState_Ensure);
}

#define NUMWEFT_WRAP(Result, name, parameters, ...) \
  decltype(name) __real_##name;                     \
  Result __wrap_##name parameters { return call_or_park(__real_##name, __VA_ARGS__); }

NUMWEFT_WRAP(PyObject*, PyObject_Vectorcall,
             (PyObject * f, PyObject* const* args, size_t count, PyObject* names), f, args, count,
             names)
NUMWEFT_WRAP(PyObject*, PyObject_VectorcallMethod,
             (PyObject * name, PyObject* const* args, size_t count, PyObject* names), name, args,
             count, names)
NUMWEFT_WRAP(PyObject*, PyObject_Call, (PyObject * f, PyObject* args, PyObject* named), f, args,
             named)
NUMWEFT_WRAP(PyObject*, PyObject_GetAttr, (PyObject * object, PyObject* name), object, name)
NUMWEFT_WRAP(PyObject*, PyObject_GetAttrString, (PyObject * object, const char* name), object, name)
NUMWEFT_WRAP(Py_hash_t, PyObject_Hash, (PyObject * object), object)
NUMWEFT_WRAP(int, PyObject_RichCompareBool, (PyObject * a, PyObject* b, int how), a, b, how)
NUMWEFT_WRAP(PyObject*, PyIter_Next, (PyObject * iterator), iterator)
NUMWEFT_WRAP(void, Py_DecRef, (PyObject * object), object)

#undef NUMWEFT_WRAP
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

}  // namespace numweft::python
