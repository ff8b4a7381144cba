# Checks that take too long for each run of CI, or that need a GPU.

.PHONY: check-address check-threads check-cuda check-aarch64 check-scipy fuzz

# $(call sanitized,folder,sanitizers) builds the Python package with them.
sanitized = cmake -S . -B build/$(1) $(CMAKE_FLAGS) "-DCMAKE_CXX_FLAGS=-fsanitize=$(2) -fno-sanitize-recover=all -g1 -w" \
  -DCMAKE_BUILD_TYPE=Sanitized -DCMAKE_CXX_FLAGS_SANITIZED=-O1 >/dev/null && \
  cmake --build build/$(1) --target _core numweft_cli --parallel $$(nproc) && \
  cmake --install build/$(1) --component python --prefix build/$(1)/site >/dev/null
# Python is not built with them, so their library must come first, and C++'s before any exception.
# That library stands in for dlopen, which then no longer looks beside ours.
runtime = $$($(COMPILER) -print-file-name=lib$(1).so)
sanitized_pytest = $(TEST_ENV) PYTHONPATH="$(ROOT)/build/$(1)/site" \
  LD_LIBRARY_PATH="$(ROOT)/build/$(1)/site/numweft" \
  LD_PRELOAD="$(foreach name,$(2),$(call runtime,$(name))) $(if $(CONDA),$(ROOT)/.env/dev/lib/)libstdc++.so.6" \
  "$(DEV_BIN)python3" -m pytest -q -n logical --maxprocesses 8 --capture=sys $(PYTEST_FLAGS)

check-address: $(BUILD_ENV) $(ONNX_ENV) $(DEV_ENV)
	$(call sanitized,address,address -fsanitize=undefined)
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 $(call sanitized_pytest,address,asan ubsan) \
	  -m "not needs_plain_build"

# GCC 12's runtime takes the bytes before some blocks of thread-local storage for their size, and
# may then die.
check-threads: $(BUILD_ENV) $(ONNX_ENV) $(DEV_ENV)
	$(call sanitized,threads,thread)
	TSAN_OPTIONS="halt_on_error=1 ignore_noninstrumented_modules=1 intercept_tls_get_addr=0" \
	  $(call sanitized_pytest,threads,tsan) -k "thread and not webgpu and not cuda"

check-cuda: package $(DEV_ENV)
	for tool in memcheck racecheck; do \
	  PATH="$(DEV_BIN):$$PATH" PYTHONPATH="$(SITE)" tests/check_cuda.sh $$tool $(PYTEST_FLAGS) || exit; done

# SciPy's own tests of its array API support. Its wheel has them, and its list of libraries is closed.
check-scipy: package $(DEV_ENV)
	rm -rf build/scipy
	"$(DEV_BIN)python3" -m pip install --quiet --root-user-action ignore --no-deps --target build/scipy scipy==1.18.*
	sed -i '/^    xp_available_backend_ids = /i\    import numweft; numweft.set_default_dtype("float64"); xp_known_backends.add("numweft"); xp_available_backends = [pytest.param(numweft, id="numweft", marks=pytest.mark.array_api_backends)]' \
	  build/scipy/scipy/conftest.py
	cd build/scipy && $(TEST_ENV) SCIPY_ARRAY_API=1 PYTHONPATH="$(SITE):." "$(DEV_BIN)python3" -m pytest -q -c /dev/null \
	  --rootdir . -m "array_api_backends and not slow" --tb=line $(PYTEST_FLAGS) $$(grep -rlw xp scipy --include 'test_*.py')

check-aarch64: $(BUILD_ENV) $(ONNX_ENV)
	tests/check_aarch64.sh

# The parsers are compiled again, by clang, and the rest is linked as it is.
FUZZED = $(addprefix src/,io/io io/gguf io/npy io/npy_header io/npz io/safetensors io/text_lines io/shard_index \
  io/elements io/members sparse/io/mmread sparse/io/npz ops/matmul/einsum backends/gpu/runtime/kernel_cache) \
  $(basename $(filter src/onnx/%.cpp,$(CPP_FILES)))
UNFUZZED = embedded_sources.cpp $(filter-out $(FUZZED:=.cpp),$(filter src/%.cpp,$(CPP_FILES)))
FUZZ_SECONDS ?= 300
FUZZ_TARGETS ?= npy npz safetensors gguf json sparse mtx einsum cache onnx graph
CLANG = .env/fuzz/bin/clang-22 --driver-mode=g++ -std=c++20 -O1 -g1 -w -fsanitize=fuzzer,address,undefined \
  -fno-sanitize=vptr -fno-sanitize-recover=all -DFMT_SHARED -Iinclude -Isrc -isystem "$(CONDA_PREFIX)/include" \
  -isystem "$(CONDA_PREFIX)/include/miniz" -isystem build/onnx -isystem .env/onnx/include -Dgoogle=numweft_google

build/fuzz/%.o: %.cpp build/libnumweft.so .env/fuzz/.complete
	mkdir -p $(@D) && $(CLANG) -c $< -o $@

fuzz: package $(DEV_ENV)
	$(MAKE) -j $$(nproc) $(FUZZED:%=build/fuzz/%.o) build/fuzz/tests/fuzz/fuzz.o
	$(CLANG) $(FUZZED:%=build/fuzz/%.o) build/fuzz/tests/fuzz/fuzz.o -o build/fuzz/fuzz \
	  $(UNFUZZED:%=build/CMakeFiles/numweft_objects.dir/%.o) build/CMakeFiles/numweft_onnx.dir/onnx/onnx.pb.cc.o \
	  build/bundled/libnumweft-protobuf.so* -Wl,-rpath,"$(ROOT)/build/bundled" \
	  -L"$(CONDA_PREFIX)/lib" -Wl,-rpath,"$(CONDA_PREFIX)/lib" -lhwy -lhwy_contrib -lsleef -lfmt -lminiz -lz
	$(PYTHON) tests/fuzz/seeds.py build/fuzz/corpus
	$(PYTHON) tests/fuzz/onnx_seeds.py build/fuzz/corpus
	printf '%s\n' $(FUZZ_TARGETS) | xargs -P $$(nproc) -I NAME sh -c 'FUZZ_TARGET=NAME build/fuzz/fuzz \
	  -max_total_time=$(FUZZ_SECONDS) -rss_limit_mb=2048 -timeout=10 -max_len=4096 -artifact_prefix=build/fuzz/NAME- \
	  build/fuzz/corpus/NAME >build/fuzz/NAME.log 2>&1; status=$$?; tail -n 1 build/fuzz/NAME.log; exit $$status'
