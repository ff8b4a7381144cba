#!/bin/sh
# Runs the CUDA tests under a tool of compute-sanitizer: check_cuda.sh TOOL [PYTEST FLAGS...]
# One sanitizer hangs when it follows pytest's own workers, so each shard has one to itself.
set -eu
tool=$1
shift
# nproc would obey this variable.
shards=$(env -u OMP_NUM_THREADS nproc)
export NUMWEFT_REQUIRE_DEVICES=cuda NUMWEFT_CUDA_POOL=0
# Some tests make the driver refuse a call on purpose.
seq 0 $((shards - 1)) | xargs -P 0 -I SHARD compute-sanitizer --tool "$tool" --error-exitcode 1 \
  --target-processes application-only --report-api-errors no \
  python3 -m pytest -q "--shard=SHARD/$shards" -k cuda -m "not needs_plain_build" "$@"
