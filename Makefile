PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test lint clean

# A counterexample ends `nnverify run` with status 1, which is what the second example must give.
demo: $(INSTALLED)
	$(BIN)/nnverify warmup
	$(BIN)/nnverify run specs/textbook.onnx specs/textbook_holds.vnnlib
	$(BIN)/nnverify run specs/textbook.onnx specs/textbook_violated.vnnlib; test $$? -eq 1

test: $(INSTALLED)
	$(BIN)/python -m pytest

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

clean:
	rm -rf .venv build dist *.egg-info .*_cache .hypothesis
