#!/bin/sh
# Runs a compiler command through ccache. An old precompiled header is removed before it is made
# again: ccache would hash it in place of the headers that it stands for, and miss their changes.
for argument; do
  case $argument in *.gch) rm -f "$argument" ;; esac
done
exec ccache "$@"
