# `make run` and `make test` set everything up first. They use the torch of $(PYTHON) if it has one, and
# otherwise install $(TORCH) into .venv.
PYTHON ?= python3
TORCH ?= torch>=2.10
OLDEST_TRANSFORMERS := 5.17.0

has = $(shell $(1) -c "import importlib.util as u; print(u.find_spec('$(2)') and 'yes' or '')" 2>/dev/null)

PY := $(if $(call has,$(PYTHON),torch),$(PYTHON),.venv/bin/python)
INSTALL = $(PY) -m $(if $(call has,$(PY),pip),pip install,$(error $(PY) has no pip; run `$(PY) -m ensurepip`))

NATIVE := $(shell find csrc -type f)

# Prints the requirements of one of pyproject.toml's extras.
extra = $(shell sed -n 's/^$(1) = \[\(.*\)\]/\1/p' pyproject.toml | tr -d ,)

.PHONY: run test test-transformers generate benchmark benchmark-model lint format check-cuda install torch clean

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

generate: install
	$(INSTALL) --quiet $(call extra,examples)
	$(PY) examples/generate.py $(ARGS)

benchmark: install
	$(PY) benchmarks/run.py $(ARGS)

benchmark-model: install
	$(INSTALL) --quiet $(call extra,transformers)
	$(PY) benchmarks/models.py $(ARGS)

lint: torch
	$(INSTALL) --quiet $(call extra,lint) $(call extra,examples)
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

# Compiles what a CPU build leaves out. Needs nvcc, but neither a GPU nor a CUDA build of torch.
check-cuda: torch $(patsubst csrc/%.cu,build/check-cuda/%.o,$(filter %.cu,$(NATIVE)))
	nvcc -std=c++20 -x c++ -c -o /dev/null -Icsrc -DINFINI_WITH_GPU -DC10_CUDA_NO_CMAKE_CONFIGURE_FILE \
	  -isystem "$$($(PY) -c 'import torch; print(torch.__path__[0])')/include" csrc/binding/device.cpp

build/check-cuda/%.o: csrc/%.cu $(filter %.h,$(NATIVE))
	@mkdir -p $(@D)
	nvcc -std=c++17 -O3 -arch=sm_90 --expt-relaxed-constexpr -Werror all-warnings -Icsrc -c $< -o $@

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
