#!/bin/sh
# Runs a compiler command through ccache, which needs help when it makes a precompiled header.
# It would hash the old one in place of the headers that it stands for, so that is removed. And GCC
# knows an included header by its exact text, so a match after preprocessing must not count.
for argument; do
  case $argument in *.gch) rm -f "$argument" && export CCACHE_DEPEND=1 ;; esac
done
exec ccache "$@"
