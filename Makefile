PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
# An environment of their own, so that no other test can lean on a framework.
FRAMEWORKS := $(VENV)-frameworks
WINDOWS := $(VENV)-windows
# MkDocs reads the whole clone, and so cannot write into it.
SITE ?= $(or $(TMPDIR),/tmp)/npucore-site
QUICK := not slow and not hardware and not frameworks and not native
# This selects a marker's tests, and collects only their files. Collecting is slow under Wine, and
# the frameworks' environment lacks what other files import.
marked = -m $(1) $$(grep -rl --include="test_*.py" mark.$(1) tests)

# Tests start hundreds of interpreters, each of which would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs test test-slow test-native native-tools test-frameworks frameworks lint
.PHONY: rknn test-windows test-windows-short

demo: $(READY)
	$(BIN)/npucore demo

test: $(READY)
	$(BIN)/pytest -n 2 -m "$(QUICK)"

test-slow: $(READY)
	$(BIN)/pytest -n 2 --dist worksteal -m slow

test-native: native-tools
	$(BIN)/pytest -n 2 --dist worksteal -m native tests/native

native-tools: $(READY)
	scripts/native_tools.sh $(BIN)/python $(VENV)-native

test-windows: $(WINDOWS)/.ready
	scripts/windows/test.sh $(WINDOWS) -m "$(QUICK)"

test-windows-short: $(WINDOWS)/.ready
	scripts/windows/test.sh $(WINDOWS) $(call marked,windows)

test-frameworks: frameworks
	$(FRAMEWORKS)/bin/pytest -n 2 --dist loadfile $(call marked,frameworks)

frameworks: $(FRAMEWORKS)/.ready

# Rockchip's toolkit is proprietary, so nothing installs it unasked. Its tests skip without it.
rknn: $(READY)
	$(BIN)/npucore env rknn --out $(VENV)-rknn

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# It works on a copy, as MkDocs follows every link below its folder, and Wine's lead to the root.
docs: $(READY)
	copy=$$(mktemp -d) && trap 'rm -r "$$copy"' EXIT && \
		cp -r README.md CHANGELOG.md NOTICE docs examples "$$copy" && \
		$(BIN)/mkdocs build --strict --config-file "$$copy/docs/mkdocs.yml" --site-dir $(SITE)

# The vendors' wheels do not exist for every system, and the rest works without them.
$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[dev,qualcomm,litert,arm]" || \
		$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

$(WINDOWS)/.ready: pyproject.toml scripts/windows/install.sh
	scripts/windows/install.sh $(PYTHON) $(WINDOWS)
	touch $@

$(FRAMEWORKS)/.ready: pyproject.toml examples/stable_diffusion_3/requirements.txt
	$(PYTHON) -m venv $(FRAMEWORKS)
	$(FRAMEWORKS)/bin/pip install --quiet --no-compile --editable ".[torch,tensorflow,qualcomm]" \
		$(TORCH) --requirement examples/stable_diffusion_3/requirements.txt hypothesis pytest-xdist
	touch $@
