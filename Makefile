# Needs only make and a conda client (micromamba, mamba or conda). The rest is installed into .env/.
#
#   make build    build/bitwright, which runs with no environment active
#                 CUDA=1 builds build-cuda/bitwright for GPUs; TORCH=.../site-packages/torch names
#                 an installed PyTorch to take LibTorch from
#   make wheel    a wheel for pip, in dist/; TORCH_VERSION=2.12 builds for another PyTorch
#   make install  into PREFIX (~/.local), with the libraries that it needs
#   make package  a conda package, in build-package/
#   make demo     quantize a small model, and print its size and KL
#   make test     the unit tests, then the tests against the stock runtimes
#   make test-unit  the unit tests alone, which take a minute
#   make test-all the same, with the slow ones, and every family calibrated in every format
#   make test-gpu compare a GPU with the CPU, and time layers of an 8B model's shape on it
#   make test-vllm  compile vLLM for this CPU, and run compressed-tensors folders in it
#   make test-sanitized  the tests under ASan and UBSan
#   make test-arm compile every source for Arm, and run the kernels' tests under qemu
#   make fuzz     run each reader's fuzzer for FUZZ_SECONDS (600)
#   make lint     formatting, clang-tidy, ruff, mypy and actionlint;
#                 FILES="a.cpp b.cpp" narrows clang-tidy
#   make family-table  write the README's table of families from the registry
#   make format   format the C++ and the Python
#   make bench    compare with other quantizers; ARGS="--help" lists the options
#   make bench-kernels  time each kernel beside ggml's quantizer and the machine's peak
#   make clean    remove the build tree

TORCH_VERSION ?= $(shell sed -n 's/.*"torch==\([0-9.]*\)\.\*".*/\1/p' pyproject.toml)
DIST = dist

ifeq ($(CUDA),1)
BITWRIGHT_BUILD ?= build-cuda
OWN_TORCH := $(CURDIR)/.env/torch-cuda/lib/python3.12/site-packages/torch
TORCH ?= $(OWN_TORCH)
FOR_CUDA := -DBITWRIGHT_PYTORCH="$(TORCH)"
CUDA_ENVS := nvcc-env $(if $(filter $(OWN_TORCH),$(TORCH)),torch-cuda-env)
endif
BITWRIGHT_BUILD ?= build
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
PREFIX ?= $(HOME)/.local
RUNTIME := lib/bitwright
FUZZERS ?= safetensors gguf tokenizer plan
FUZZ_SECONDS ?= 600
export BITWRIGHT_BUILD

# ccache keeps its files in the user's cache folder. These settings let another clone, with its own
# copy of the compiler, find them, precompiled headers included.
export CCACHE_BASEDIR ?= $(CURDIR)
export CCACHE_COMPILERCHECK ?= %compiler% --version
export CCACHE_NOHASHDIR ?= 1
export CCACHE_SLOPPINESS ?= pch_defines,time_macros,include_file_ctime,include_file_mtime
# It does not recognise conda's GCC by name, and would tie precompiled headers to file times.
ifeq ($(shell uname),Linux)
export CCACHE_COMPILERTYPE ?= gcc
endif

# Packages in the user's home folder would shadow the pinned ones.
export PYTHONNOUSERSITE := 1

IN_BUILD_ENV := CONDA_PREFIX="$(CURDIR)/.env/build" PATH="$(CURDIR)/.env/build/bin:$$PATH"
LINT := .env/lint/bin
PYTHON := .env/oracles/bin/python
CXX_FILES = $(shell find bench/*.cpp examples include src tests -name '*.cpp' -o -name '*.h' -o -name '*.hpp' -o -name '*.cu')

.PHONY: build demo test test-unit test-all test-gpu lint format family-table bench bench-kernels clean configure
.PHONY: wheel install package test-vllm test-sanitized test-arm fuzz configure-sanitized
.PHONY: build-env lint-env oracles-env vllm-env wheel-env llama-newer nvcc-env torch-cuda-env
.NOTPARALLEL:

build: configure
	$(IN_BUILD_ENV) cmake --build "$(BITWRIGHT_BUILD)" --parallel $(JOBS) --target bitwright

wheel: TOOLS = $(CURDIR)/.env/wheel/bin
wheel: PYTORCH = $(CURDIR)/.env/torch-$(TORCH_VERSION)
wheel: build-env nvcc-env wheel-env
	@JOBS=$(JOBS) scripts/newer-llama.sh llama
	test -d "$(PYTORCH)/torch" || "$(TOOLS)/python" -m pip install --quiet --no-deps --no-compile \
	  --target "$(PYTORCH)" "torch==$(TORCH_VERSION).*"
	rm -rf build-wheel/raw
	$(IN_BUILD_ENV) CC=cc CXX=c++ CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) \
	  BITWRIGHT_PYTORCH="$(PYTORCH)/torch" NEWER_LLAMA="$(CURDIR)/.env/llama-newer" \
	  "$(TOOLS)/python" -c 'import scikit_build_core.build as b; b.build_wheel("build-wheel/raw")'
	PATH="$(TOOLS):$$PATH" "$(TOOLS)/python" packaging/repair.py build-wheel/raw/*.whl .env/build \
	  .env/llama-newer/source "$(DIST)"

# Some shells leave the ~ of PREFIX=~/tools as it is.
install: PLACE = $(patsubst ~/%,$(HOME)/%,$(PREFIX))
install: configure
	@test -z "$(CUDA)" || { echo "A build for CUDA runs from its build tree alone." >&2; exit 1; }
	$(IN_BUILD_ENV) cmake --build "$(BITWRIGHT_BUILD)" --parallel $(JOBS) \
	  --target bitwright bitwright_shared
	scripts/install-runtime.sh "$(PLACE)/$(RUNTIME)"
	$(IN_BUILD_ENV) cmake --install "$(BITWRIGHT_BUILD)" --prefix "$(PLACE)" --strip

package:
	@scripts/install-env.sh packaging packaging
	PATH="$(CURDIR)/.env/packaging/bin:$$PATH" \
	  rattler-build build --recipe packaging/recipe.yaml --output-dir build-package

demo: build
	"$(BITWRIGHT_BUILD)/bitwright" quantize HuggingFaceTB/SmolLM2-135M-Instruct -o out-demo \
	  --format gguf --bpw 5.5 --effort fast --force

# The UCX library, which comes with MPI, would take a quarter of a second at each of 2,000 starts.
test test-all: export UCX_MEM_EVENTS := no
test: CHOSEN := -m 'not slow'
test test-all: wheel configure oracles-env vllm-env llama-newer .env/mlx-vlm
	$(IN_BUILD_ENV) cmake --build "$(BITWRIGHT_BUILD)" --parallel $(JOBS)
	$(IN_BUILD_ENV) ctest --test-dir "$(BITWRIGHT_BUILD)" --parallel $(JOBS) \
	  --output-on-failure --no-tests=error; unit=$$?; OMP_WAIT_POLICY=passive \
	  $(PYTHON) -m pytest --numprocesses $(JOBS) --maxprocesses 4 --dist loadfile \
	  --no-loadscope-reorder $(CHOSEN) && exit $$unit

test-unit: configure
	$(IN_BUILD_ENV) cmake --build "$(BITWRIGHT_BUILD)" --parallel $(JOBS)
	$(IN_BUILD_ENV) ctest --test-dir "$(BITWRIGHT_BUILD)" --parallel $(JOBS) \
	  --output-on-failure --no-tests=error

test-gpu: oracles-env
	$(MAKE) configure CUDA=1 BITWRIGHT_BUILD=build-cuda
	$(IN_BUILD_ENV) cmake --build build-cuda --parallel $(JOBS) --target bitwright round_test
	build-cuda/round_test --gtest_filter='*Gpu*'
	BITWRIGHT_BUILD=build-cuda BITWRIGHT_GPU_PROGRAM=bitwright $(PYTHON) -m pytest \
	  tests/oracle/test_gpu.py -k 'not (without_a_gpu or mock)'
	PYTHONPATH=python BITWRIGHT_PROGRAM=build-cuda/bitwright $(PYTHON) -m bitwright.check_gpu

test-vllm: configure oracles-env .env/mlx-vlm
	$(IN_BUILD_ENV) cmake --build "$(BITWRIGHT_BUILD)" --parallel $(JOBS) \
	  --target bitwright pipeline_probe
	JOBS=$(JOBS) tests/oracle/vllm_env/cpu/build.sh
	$(PYTHON) -m pytest tests/oracle/test_vllm.py

# Sanitizers change what memory and time a run takes, and libraries keep memory to the end.
# Open MPI crashes when it patches the mmap that ASan has already replaced.
test-sanitized: export OMPI_MCA_memory := ^patcher
test-sanitized: export UCX_MEM_EVENTS := no
test-sanitized: configure-sanitized oracles-env vllm-env llama-newer .env/mlx-vlm
	$(IN_BUILD_ENV) cmake --build build-sanitized --parallel $(JOBS)
	$(IN_BUILD_ENV) ctest --test-dir build-sanitized --parallel $(JOBS) --output-on-failure
	BITWRIGHT_BUILD=build-sanitized ASAN_OPTIONS=detect_leaks=0 OMP_WAIT_POLICY=passive \
	  $(PYTHON) -m pytest --numprocesses $(JOBS) --maxprocesses 4 --dist loadfile -m 'not slow' \
	  -k 'not (test_memory or test_install or test_gpu or test_wheel)' $(ARGS)

# What a fuzzer learns stays in build-sanitized/corpus, and a finding is saved beside that.
fuzz: configure-sanitized
	$(IN_BUILD_ENV) cmake --build build-sanitized --parallel $(JOBS) --target $(FUZZERS:=_fuzz)
	for name in $(FUZZERS); do mkdir -p build-sanitized/corpus/$$name && \
	  build-sanitized/$${name}_fuzz build-sanitized/corpus/$$name tests/fuzz/seeds/$$name \
	    -max_total_time=$(FUZZ_SECONDS) -timeout=20 -max_len=32768 -verbosity=0 \
	    -print_final_stats=1 -artifact_prefix=build-sanitized/$$name- || exit; done

test-arm: build-env
	@scripts/install-env.sh arm-tools scripts/arm-tools
	@CONDA_SUBDIR=linux-aarch64 scripts/install-env.sh arm-libraries scripts/arm-libraries
	$(IN_BUILD_ENV) cmake -S tests/arm -B build-arm -G Ninja --log-level=WARNING $(ARGS)
	$(IN_BUILD_ENV) cmake --build build-arm --parallel $(JOBS)
	$(IN_BUILD_ENV) ctest --test-dir build-arm --verbose --no-tests=error

lint: configure lint-env
	@$(LINT)/clang-format --dry-run --Werror $(CXX_FILES)
	$(LINT)/ruff format --check
	$(LINT)/ruff check
	$(LINT)/mypy
	$(LINT)/actionlint -shellcheck $(LINT)/shellcheck
	$(LINT)/python scripts/tidy.py --build "$(BITWRIGHT_BUILD)" --jobs $(JOBS) $(FILES)

format: lint-env
	@$(LINT)/clang-format -i $(CXX_FILES)
	$(LINT)/ruff check --select I --fix
	$(LINT)/ruff format

family-table: configure lint-env
	$(IN_BUILD_ENV) cmake --build "$(BITWRIGHT_BUILD)" --parallel $(JOBS) --target family_probe
	$(LINT)/python scripts/family_table.py "$(BITWRIGHT_BUILD)/family_probe" README.md

bench: build oracles-env wheel-env
	$(PYTHON) bench/compare.py $(ARGS)

bench-kernels: configure
	$(IN_BUILD_ENV) cmake --build "$(BITWRIGHT_BUILD)" --parallel $(JOBS) --target kernel_bench
	"$(BITWRIGHT_BUILD)/kernel_bench" $(ARGS)

clean:
	rm -rf build build-arm build-cuda build-package build-sanitized build-wheel dist

configure: build-env $(CUDA_ENVS)
	$(IN_BUILD_ENV) cmake --preset release -B "$(BITWRIGHT_BUILD)" --log-level=WARNING \
	  -DBITWRIGHT_RUNTIME=$(RUNTIME)/lib $(FOR_CUDA)

configure-sanitized: build-env
	@scripts/install-env.sh sanitize scripts/sanitize
	$(IN_BUILD_ENV) cmake --preset sanitized --log-level=WARNING

build-env:
	@CONDA_OVERRIDE_GLIBC=2.28 scripts/install-env.sh build .

lint-env:
	@scripts/install-env.sh lint scripts

oracles-env:
	@scripts/install-env.sh oracles tests/oracle

nvcc-env:
ifeq ($(shell uname),Linux)
	@CONDA_OVERRIDE_GLIBC=2.28 scripts/install-env.sh nvcc scripts/nvcc
endif

torch-cuda-env:
	@scripts/install-env.sh torch-cuda scripts/torch-cuda
	.env/torch-cuda/bin/python -m pip install --quiet "torch==$(TORCH_VERSION).*"

vllm-env: oracles-env
	@tests/oracle/vllm_env/install.sh

wheel-env:
	@scripts/install-env.sh wheel packaging/wheel-tools

llama-newer: build-env wheel-env
	@JOBS=$(JOBS) scripts/newer-llama.sh llama-perplexity llama-results llama-tokenize mtmd test-llama-archs

.env/mlx-vlm: tests/oracle/mlx_vlm.txt | oracles-env
	rm -rf $@
	$(PYTHON) -m pip install --quiet --no-compile --no-deps --target $@ --requirement $<
