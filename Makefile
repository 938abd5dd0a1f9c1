# Every target first brings .venv up to date. Written for GNU make 3.81, which macOS ships.
# Choose an interpreter with `make PYTHON=/path/to/python3 ...`.

PYTHON ?= python3 python3.13 python3.12 python3.11
# Test processes. Each has its own Temporal and Postgres, and spends some of its time waiting.
JOBS ?= 3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# uv is several times faster, but it ignores pip's settings, such as a company's mirror.
install = $(BIN)/uv pip install --quiet --python $(BIN)/python $(1) || $(PIP) $(1)
PINNED := --constraint requirements.lock
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses $(JOBS) --dist loadfile
INSTALLED := .venv/.installed
SYNCED := .venv/.synced

.PHONY: demo test test-slow test-release record-release lint docs bench crash simulate lock

demo: $(INSTALLED)
	PYTHONDONTWRITEBYTECODE= $(BIN)/latchwork demo

test: $(SYNCED)
	$(PYTEST) -m "not slow"

# Whole commands, a browser, packaging, fuzzing and the longest walk of the machine.
test-slow: $(SYNCED)
	$(PYTEST) -m slow

# Today's code against what earlier releases stored and documented. docs/releases.md explains both.
test-release: $(SYNCED)
	$(PYTEST) tests/release

# `make record-release REF=COMMIT` adds a release's fixtures. REF="--help" lists the options.
record-release: $(SYNCED)
	$(BIN)/python scripts/record_release.py $(REF)

lint: $(SYNCED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the manual into site/, and fails on a broken link or anchor.
docs: $(SYNCED)
	$(BIN)/mkdocs build

# `make bench BENCH="--help"` lists the options. docs/performance.md has the method.
bench: $(SYNCED)
	$(BIN)/python -u -m bench $(BENCH)

# `make crash CRASH="--help"` lists the options. docs/crashes.md has the method.
crash: $(SYNCED)
	$(BIN)/python -m crashtest $(CRASH)

# `make simulate SIMULATE="--help"` lists the options. docs/verification.md has the method.
simulate: $(SYNCED)
	$(BIN)/python -u -m simulation $(SIMULATE)

# Keeps the pins that still fit pyproject.toml. Delete requirements.lock first to upgrade them all.
lock: | $(BIN)/pip
	$(PIP) uv
	$(BIN)/uv pip compile pyproject.toml --quiet --all-extras --universal --python-version 3.11 \
		--no-annotate --custom-compile-command "make lock" --output-file requirements.lock
	for peers in bench/peers/*.in; do \
		$(BIN)/uv pip compile $$peers --quiet --universal --python-version 3.11 --no-annotate \
			--custom-compile-command "make lock" --output-file $${peers%.in}.lock || exit; \
	done

# What a user gets from `pip install .`, which is all that the demo needs. Python compiles only the
# modules that are imported. The lock pins the build backend too, so the build is not isolated.
$(INSTALLED): requirements.lock pyproject.toml | $(BIN)/pip
	@echo "Installing Latchwork into .venv"
	@$(PIP) $(PINNED) uv
	@$(call install,$(PINNED) hatchling editables)
	@$(call install,$(PINNED) --no-compile --no-build-isolation --editable .)
	@touch $@

# The tests start many processes, so here every module is compiled beforehand, as pip would do.
$(SYNCED): $(INSTALLED)
	@echo "Installing the extras and the development tools into .venv"
	@$(call install,--no-compile --no-deps --requirement requirements.lock)
	@$(BIN)/python -m compileall -qq -j0 .venv/lib || true
	@touch $@

$(BIN)/pip:
	@for python in $(PYTHON); do \
		"$$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || continue; \
		"$$python" -c 'import ensurepip, venv' 2>/dev/null || { incomplete=$$python; continue; }; \
		echo "Creating .venv with $$("$$python" --version)"; \
		exec "$$python" -m venv .venv; \
	done; \
	if [ -n "$$incomplete" ]; then \
		echo "$$incomplete cannot create virtual environments." \
			"On Debian or Ubuntu: sudo apt install python3-venv" >&2; \
	else \
		echo "Latchwork needs Python 3.11 or later (tried: $(PYTHON))." \
			"Install it, or name it: make PYTHON=/path/to/python3" >&2; \
	fi; \
	exit 1
