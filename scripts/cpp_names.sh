#!/bin/sh
# Prints the public functions that a build of the library exports, without their parameters.
nm -DC --defined-only "$1" | sed -n 's/^[0-9a-f]* T //p' | sed 's/\[abi:[a-z0-9]*\]//g; s/operator()/operator_call/; s/(.*//' |
  grep -v -e '::detail::' -e '::State::' -e 'internal$' -e '::arranged$' -e 'Tensor::read$' -e '::require_one_element$' | LC_ALL=C sort -u
