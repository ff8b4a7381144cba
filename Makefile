# Fetches what each target needs into .env/, and builds in build/. `make CONDA=` uses the system's
# packages instead, as does a machine without micromamba, mamba or conda.

CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))) $(MAMBA_EXE))
ROOT := $(CURDIR)
SITE := $(ROOT)/build/site
COMPILER := $(CXX)

ifneq ($(CONDA),)
BUILD_ENV := .env/build/.complete
DEV_ENV := .env/dev/.complete
ONNX_ENV := .env/onnx/.complete
export PATH := $(ROOT)/.env/build/bin:$(PATH)
# The library looks here for NVRTC.
export CONDA_PREFIX := $(ROOT)/.env/build
# Without these, ccache passes over files that use a precompiled header.
export CCACHE_SLOPPINESS := pch_defines,time_macros
# Tests run on the software WebGPU adapter too, and fail without it. It takes longer to compile a
# kernel than to run it, and least long for short vectors and without optimising. With no
# XDG_RUNTIME_DIR, its processes race to make a folder, and the loser crashes.
TEST_ENV := NUMWEFT_REQUIRE_DEVICES=webgpu GALLIVM_PERF=nopt LP_NATIVE_VECTOR_WIDTH=128 \
  XDG_RUNTIME_DIR="$(ROOT)/build" NUMWEFT_VULKAN_LOADER="$(ROOT)/.env/dev/lib/libvulkan.so.1" \
  VK_ADD_DRIVER_FILES="$(ROOT)/.env/dev/share/vulkan/icd.d/lvp_icd.$(shell uname -m).json"
DEV_BIN := $(ROOT)/.env/dev/bin/
CMAKE_FLAGS := -G Ninja "-DCMAKE_CXX_COMPILER_LAUNCHER=$(ROOT)/scripts/cached_compile.sh" \
  "-DCMAKE_PREFIX_PATH=$(CONDA_PREFIX)"
TEST_FLAGS := "-DNUMWEFT_TEST_PREFIX=$(ROOT)/.env/dev"
# The wheel is made of what build/ already holds.
WHEEL_FLAGS := -C build-dir=build -C "cmake.define.CMAKE_PREFIX_PATH=$(CONDA_PREFIX)"
OLD_HIGHWAY := .env/old-highway
ifeq ($(shell uname -m),x86_64)
# What this toolchain builds runs wherever glibc is 2.28 or later.
BUILD_ENV += .env/build/.xbyak .env/compiler/.complete .env/oldest/.complete
CMAKE_FLAGS += "-DCMAKE_TOOLCHAIN_FILE=$(ROOT)/cmake/manylinux.cmake"
COMPILER := "$(ROOT)/.env/compiler/bin/x86_64-conda-linux-gnu-g++"
TIDY_TOOLCHAIN := --target=x86_64-conda-linux-gnu -ccc-install-dir "$(ROOT)/.env/compiler/bin"
WHEEL_PLATFORM := manylinux_2_28_x86_64
endif
endif
PYTHON := PYTHONPATH="$(SITE)" "$(DEV_BIN)python3"
PYTEST = $(TEST_ENV) $(PYTHON) -m pytest -q -n logical --maxprocesses 8 $(PYTEST_FLAGS)
CPP_FILES = $(shell find include src cli python examples tests -name '*.h' -o -name '*.cpp' -o -name '*.cuh')
TIDY = $(if $(CONDA),$(PYTHON) scripts/tidy.py,xargs -n 1 -P $$(nproc)) \
  "$(DEV_BIN)clang-tidy" -p build --quiet --extra-arg=-Wno-ignored-gch
# clang-tidy cannot read GCC's precompiled header, and one of its own saves a third of its time.
TIDY_HEADER_FLAGS = -x c++-header -std=c++20 -O2 -DNDEBUG -DFMT_SHARED -fPIC -fvisibility=hidden \
  -fvisibility-inlines-hidden -fno-math-errno -fno-trapping-math -ffp-contract=off -w \
  $(TIDY_TOOLCHAIN) $$(grep -m 1 -o -e -pthread build/compile_commands.json) \
  -fpch-instantiate-templates -I"$(ROOT)/include" -I"$(ROOT)/src" -isystem "$(CONDA_PREFIX)/include" \
  build/CMakeFiles/numweft_objects.dir/cmake_pch.hxx

.PHONY: demo build package test wheel check-wheel check-examples check-nvrtc archive check-archive \
  bench lint docs format clean

demo: build/.configured
	cmake --build build --target demo numweft_cli --parallel $$(nproc)
	build/demo

build: build/.configured
	cmake --build build --parallel $$(nproc)

# The Python package, importable with PYTHONPATH=build/site.
package: build
	cmake --install build --component python --prefix "$(SITE)" >/dev/null

test: build/.configured-tests
	$(MAKE) package
	seq 0 $$(($$(nproc) - 1)) | $(TEST_ENV) GTEST_TOTAL_SHARDS=$$(nproc) xargs -P 0 -I SHARD_NUMBER \
	  env GTEST_SHARD_INDEX=SHARD_NUMBER build/tests/cpp/numweft_tests --gtest_brief=1
	$(TEST_ENV) build/fit
	$(PYTEST)

# The Python tests of one folder of tests/python, as in `make test-linalg`.
test-%: build/.configured-tests
	$(MAKE) package
	$(PYTEST) tests/python/$*

# auditwheel gives the wheel its platform's tag, and fails if it needs anything newer.
wheel: build
	rm -f dist/numweft-*.whl
	python3 -m pip wheel --quiet --no-build-isolation --no-deps --wheel-dir dist . \
	  -C cmake.define.NUMWEFT_FETCH=OFF $(WHEEL_FLAGS)
ifdef WHEEL_PLATFORM
	.env/compiler/bin/auditwheel repair --only-plat --plat $(WHEEL_PLATFORM) --wheel-dir dist \
	  dist/numweft-*-linux_*.whl
	rm dist/numweft-*-linux_*.whl
endif

check-wheel: wheel $(OLD_HIGHWAY:=/.complete)
	python3 tests/check_wheel.py dist/numweft-*.whl $(OLD_HIGHWAY:%=--old-highway %) \
	  $(WHEEL_PLATFORM:%=--platform % --auditwheel .env/compiler/bin/auditwheel)

check-examples: wheel $(DEV_ENV)
	"$(DEV_BIN)python3" -m pytest -q -n logical --maxprocesses 4 tests/check_examples.py

# The oldest NVRTC that we take, the one that most PyTorch environments bring, and the newest.
NVRTC_oldest := nvidia-cuda-nvrtc-cu12==12.0.76
NVRTC_pytorch := nvidia-cuda-nvrtc-cu12==12.8.*
NVRTC_newest := nvidia-cuda-nvrtc>=13,<14
NVRTC_TESTS := *TensorCore*/75:*TensorCore*/90:*Products*/90:*Attention*/90:*UsersKernel*/90:OnHopper.*Round*:OnHopper.Sums*:OnHopper.Rows*

check-nvrtc: build/.configured-tests
	cmake --build build --target numweft_tests --parallel $$(nproc)
	$(MAKE) -j $$(nproc) --output-sync check-nvrtc-oldest check-nvrtc-pytorch check-nvrtc-newest

check-nvrtc-%:
	rm -rf build/nvrtc/$*
	python3 -m pip install --quiet --root-user-action ignore --target build/nvrtc/$* "$(NVRTC_$*)"
	library=$$(realpath -e build/nvrtc/$*/nvidia/*/lib/libnvrtc.so.1?) && NUMWEFT_NVRTC="$$library" \
	  build/tests/cpp/numweft_tests --gtest_brief=1 --gtest_filter='$(NVRTC_TESTS)'

archive: build
	rm -f dist/numweft-*.tar.gz
	cpack --config build/CPackConfig.cmake -B build/archive >/dev/null
	mkdir -p dist && mv build/archive/numweft-*.tar.gz dist

check-archive: archive
	tests/check_archive.sh dist/numweft-*.tar.gz

bench: package $(DEV_ENV)
	unset OPENBLAS_CORETYPE OPENBLAS_L2_SIZE; $(PYTHON) -m bench $(BENCH_FLAGS)

lint: build/.configured-tests
	$(MAKE) package
	"$(DEV_BIN)clang-format" --dry-run --Werror $(CPP_FILES)
	"$(DEV_BIN)ruff" check .
	"$(DEV_BIN)ruff" format --check .
	cd "$(SITE)" && "$(DEV_BIN)mypy" --config-file "$(ROOT)/pyproject.toml" --cache-dir "$(ROOT)/build/mypy" -p numweft
	$(if $(CONDA),"$(DEV_BIN)clang-22" $(TIDY_HEADER_FLAGS) -o build/tidy.pch)
	printf '%s\n' $(filter src/%.cpp,$(CPP_FILES)) | $(TIDY) \
	  $(if $(CONDA),--extra-arg=-O2 --extra-arg=-include-pch "--extra-arg=$(ROOT)/build/tidy.pch")
	printf '%s\n' $(filter-out src/%,$(filter %.cpp,$(CPP_FILES))) | $(TIDY)

# The pages and lists that are written from the code.
docs: package $(DEV_ENV)
	$(PYTHON) scripts/reference.py
	$(PYTHON) tests/python/support_table.py
	$(PYTHON) -m bench.page
	scripts/cpp_names.sh build/libnumweft.so | LC_ALL=C sort -u -o tests/cpp_names.txt - tests/cpp_names.txt

format: $(DEV_ENV)
	"$(DEV_BIN)clang-format" -i $(CPP_FILES)
	"$(DEV_BIN)ruff" format -q .
	"$(DEV_BIN)ruff" check -q --fix .

clean:
	rm -rf build dist

include tests/long_checks.mk

# CMake keeps the compiler that it first found, unless it starts afresh.
build/.configured: $(BUILD_ENV) | $(ONNX_ENV)
	cmake --fresh -S . -B build $(CMAKE_FLAGS)
	touch $@

build/.configured-tests: build/.configured $(DEV_ENV)
	cmake -S . -B build -DNUMWEFT_TESTS=ON $(TEST_FLAGS)
	touch $@

# The assembler is for x86-64 alone, so the list that Arm shares does not have it.
.env/build/.xbyak: .env/build/.complete
	"$(CONDA)" install --yes --quiet --prefix "$(ROOT)/.env/build" --override-channels \
	  --channel conda-forge --no-deps xbyak
	touch $@

# The stamp is a copy of the list, so a checkout that only touches the list fetches nothing.
.env/onnx/.complete: environments/onnx.yml
	cmp -s $< $@ || { rm -rf .env/onnx && \
	  "$(CONDA)" env create --yes --quiet --prefix "$(ROOT)/.env/onnx" --file $< && \
	  "$(CONDA)" install --yes --quiet --prefix "$(ROOT)/.env/onnx" --override-channels \
	    --channel conda-forge --no-deps "onnx>=1.16"; }
	cp $< $@

.PRECIOUS: .env/%/.complete
.env/%/.complete: environments/%.yml
	rm -rf .env/$*
	"$(CONDA)" env create --yes --quiet --prefix "$(ROOT)/.env/$*" --file $<
	touch $@
