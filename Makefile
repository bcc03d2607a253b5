PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: demo serve test chromium

demo: .venv/installed
	$(BIN)/fieldlens demo

serve: .venv/installed
	$(BIN)/fieldlens serve

test: .venv/installed chromium
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2

# For the page's tests: one that is there, else Debian's, else Playwright's own.
chromium: .venv/installed
	@command -v chromium || command -v chromium-browser || command -v google-chrome \
	|| { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -qq chromium >/dev/null; } \
	|| $(BIN)/playwright install chromium

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
