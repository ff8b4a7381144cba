# A toolchain file for x86-64. What it builds runs wherever glibc is 2.28 or later. The Makefile
# creates the two environments.

cmake_path(SET environments NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../.env)
set(CMAKE_CXX_COMPILER ${environments}/compiler/bin/x86_64-conda-linux-gnu-g++)
set(NUMWEFT_OLDEST_RUNTIME ${environments}/oldest/lib)
