#include "base/process.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

namespace numweft {
namespace {

void fork_a_child_that_exits() {
  std::atexit([] { std::fputs("inherited;", stderr); });
  keep_exit_handlers_from_children();
  if (fork() == 0) {
    std::atexit([] { std::fputs("own;", stderr); });
    std::fputs("buffered;", fdopen(dup(STDERR_FILENO), "w"));
    std::exit(7);
  }
  int status = -1;
  wait(&status);
  std::fprintf(stderr, "status %d;", WEXITSTATUS(status));
  std::exit(0);
}

TEST(ExitHandlers, RunInTheProcessThatRegisteredThemAlone) {
  // A fresh process, as this one may have loaded a driver.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(fork_a_child_that_exits(), testing::ExitedWithCode(0),
              "^own;buffered;status 7;inherited;$");
}

}  // namespace
}  // namespace numweft
