# `make run` and `make test` set everything up first. They use the torch of $(PYTHON) if it has one, and
# otherwise install $(TORCH) into .venv.
PYTHON ?= python3
TORCH ?= torch>=2.10
OLDEST_TRANSFORMERS := 5.17.0

has = $(shell $(1) -c "import importlib.util as u; print(u.find_spec('$(2)') and 'yes' or '')" 2>/dev/null)

PY := $(if $(call has,$(PYTHON),torch),$(PYTHON),.venv/bin/python)
INSTALL = $(PY) -m $(if $(call has,$(PY),pip),pip install,$(error $(PY) has no pip; run `$(PY) -m ensurepip`))

NATIVE := $(shell find csrc examples tests -name '*.h' -o -name '*.cpp' -o -name '*.cu')

# Prints the requirements of one of pyproject.toml's extras.
extra = $(shell sed -n 's/^$(1) = \[\(.*\)\]/\1/p' pyproject.toml | sed 's/", /" /g')

.PHONY: run test test-transformers sanitize generate benchmark benchmark-model benchmark-scaling lint format
.PHONY: check-vendors check-cmake check-packages install torch clean

run: install
	$(PY) -m infini_ops

test: install
	$(INSTALL) --quiet $(call extra,test)
	$(PY) -m pytest $(ARGS)

# The plugins of the environment's packages may not load beside older ones.
test-transformers: install build/transformers-$(OLDEST_TRANSFORMERS)
	$(INSTALL) --quiet $(call extra,test)
	PYTHONPATH=$(lastword $^) PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(PY) -m pytest $(ARGS) \
	  tests/test_patch*.py tests/test_layers.py tests/test_rope_tables.py

build/transformers-%: | torch
	$(INSTALL) --quiet --target $@ transformers==$*

sanitize: install
	$(INSTALL) --quiet $(call extra,test)
	$(PY) build_support/sanitize.py $(ARGS)

generate: install
	$(INSTALL) --quiet $(call extra,examples)
	$(PY) examples/generate.py $(ARGS)

benchmark: install
	$(INSTALL) --quiet $(call extra,benchmark)
	$(PY) benchmarks/run.py --output build/benchmark $(ARGS)

benchmark-model: install
	$(INSTALL) --quiet $(call extra,transformers)
	$(PY) benchmarks/models.py $(ARGS)

benchmark-scaling: install
	$(PY) benchmarks/scaling.py

lint: torch
	$(INSTALL) --quiet $(call extra,lint) $(call extra,benchmark)
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy
	$(CLANG_FORMAT) --dry-run --Werror $(NATIVE)

format: torch
	$(INSTALL) --quiet $(call extra,lint)
	$(PY) -m ruff check --fix-only .
	$(PY) -m ruff format .
	$(CLANG_FORMAT) -i $(NATIVE)

CLANG_FORMAT = $(PY) -c "import clang_format; clang_format.clang_format()"

# Compiles the GPU code for every vendor that can be checked without its hardware. Needs nvcc and hipcc.
check-vendors: torch build/old-cuda
	$(PY) build_support/check_vendors.py $(ARGS) $(lastword $^)

# The oldest CUDA headers on PyPI. MetaX's bridge is modelled on 11.6.
build/old-cuda: | torch
	$(INSTALL) --quiet --no-deps --target $@ nvidia-cuda-runtime-cu11==11.7.99 nvidia-cuda-nvcc-cu11==11.7.99

check-cmake: torch
	cmake -S . -B build/cmake $(ARGS) -DCMAKE_PREFIX_PATH="$$($(PY) -c 'import torch; print(torch.utils.cmake_prefix_path)')"
	cmake --build build/cmake --parallel $${MAX_JOBS:-$$(nproc)}
	ctest --test-dir build/cmake --output-on-failure --no-tests=error

check-packages: torch
	build_support/check_packages.sh $(PY)

# An editable install. Only what changed is compiled again.
install: torch
	$(INSTALL) --no-deps --editable .

torch:
ifeq ($(PY),.venv/bin/python)
	test -x $(PY) || $(PYTHON) -m venv .venv
	$(PY) -m pip install --quiet "$(TORCH)" numpy
endif

clean:
	rm -rf build dist *.egg-info infini_ops/*.so
