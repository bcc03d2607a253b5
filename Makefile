# Python 3.15 has no builds of ONNX Runtime or Ray yet.
VERSION := $(shell cat .python-version)
PYTHON ?= $(if $(shell command -v python$(VERSION)),python$(VERSION),python3)
SCRIPTS := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
BIN := .venv/$(SCRIPTS)
PIP := $(BIN)/python -m pip --quiet

# For gpu-check: cuda[:N], tensorrt[:N], mps or cpu.
DEVICE ?= $(if $(filter Darwin,$(shell uname)),mps,cuda)
# For test-versions. uv finds each Python, or downloads it.
OLDEST_PYTHON ?= 3.10
NEWEST_PYTHON ?= $(VERSION)
ENVS ?= .venv
PYTEST_ARGS ?= --numprocesses=2
UV := $(ENVS)/uv/$(SCRIPTS)/uv

.PHONY: demo serve test quick test-versions test-oldest test-newest gpu-check nvidia chromium

demo: .venv/has-train
	$(BIN)/fieldlens demo

serve: .venv/has-serve
	$(BIN)/fieldlens serve

test: .venv/has-dev chromium
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest $(PYTEST_ARGS)

# For use while editing: no training, no browser and no other slow test.
quick: .venv/has-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest $(PYTEST_ARGS) -m "not slow"

test-versions: test-oldest test-newest

# What users install is held at its lower bounds; the test tools are the newest that fit.
test-oldest: $(ENVS)/has-uv
	$(UV) venv --quiet --clear --python $(OLDEST_PYTHON) $(ENVS)/oldest
	$(UV) pip compile --quiet --python $(ENVS)/oldest --resolution lowest-direct \
		$(addprefix --extra=,cluster export heic maps serve) pyproject.toml > $(ENVS)/oldest/pins.txt
	$(call test-in,$(ENVS)/oldest,--constraint $(ENVS)/oldest/pins.txt)

test-newest: $(ENVS)/has-uv
	$(UV) venv --quiet --clear --python $(NEWEST_PYTHON) $(ENVS)/newest
	$(call test-in,$(ENVS)/newest)

define test-in
$(UV) pip install --quiet --python $(1) $(2) --editable ".[dev]"
OMP_NUM_THREADS=1 $(1)/$(SCRIPTS)/python -m pytest $(PYTEST_ARGS)
endef

gpu-check: $(if $(filter cuda% tensorrt%,$(DEVICE)),nvidia,.venv/has-train)
	$(BIN)/python scripts/gpu_check.py --device $(DEVICE)

# onnxruntime-gpu takes the place of onnxruntime, whose files have the same names.
nvidia:
	@nvidia-smi -L || { echo "error: no NVIDIA card was found; DEVICE=cpu runs the same steps on the CPU" >&2; exit 2; }
	@$(MAKE) --no-print-directory .venv/has-train
	@if $(PIP) show onnxruntime 2>/dev/null; then \
		$(PIP) install "onnxruntime-gpu[cuda,cudnn]" && $(PIP) uninstall --yes onnxruntime \
		&& $(PIP) install --force-reinstall --no-deps onnxruntime-gpu; fi

# For the page's tests: one that is there, else Debian's, else Playwright's own.
chromium: .venv/has-dev
	@command -v chromium || command -v chromium-browser || command -v google-chrome \
	|| { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -qq chromium >/dev/null; } \
	|| $(BIN)/playwright install chromium

# Each target installs only the extra that it needs: counting does not wait for torch.
.venv/has-serve .venv/has-train .venv/has-dev: .venv/has-%: pyproject.toml
	$(PYTHON) -m venv .venv
	$(PIP) install --editable ".[$*]"
	touch $@

$(ENVS)/has-uv:
	$(PYTHON) -m venv $(ENVS)/uv
	$(ENVS)/uv/$(SCRIPTS)/python -m pip install --quiet uv
	touch $@
