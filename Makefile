PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
# Without the variable, pyenv's python3.12 would follow .python-version, and fail.
PYTHON_312 ?= PYENV_VERSION=3.12 python3.12
KAGGLE_INSTALLED := .venv-kaggle/installed

.PHONY: demo test test-kaggle lint format notebook

demo: $(INSTALLED)
	$(BIN)/quora-kernel demo-data runs/demo
	$(BIN)/python build_kernel.py --output runs/demo-kernel
	$(BIN)/quora-kernel dry-run --input runs/demo --kernel runs/demo-kernel/kernel.py --train-rows 8000 --test-rows 2000

test: lint
	$(BIN)/pytest -n 2

test-kaggle: $(INSTALLED) $(KAGGLE_INSTALLED)
	$(BIN)/pytest -n 2 tests/kaggle

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: $(INSTALLED)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

notebook: $(INSTALLED)
	$(BIN)/python build_kernel.py --output runs/notebook
	cp runs/notebook/kernel.ipynb notebooks/kernel.ipynb

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

$(KAGGLE_INSTALLED): constraints-kaggle.txt | .venv-kaggle/bin/python
	.venv-kaggle/bin/python -m pip install --quiet --requirement constraints-kaggle.txt
	touch $@

.venv-kaggle/bin/python:
	if $(PYTHON_312) -c 'import ensurepip' 2>/dev/null; then \
		$(PYTHON_312) -m venv --clear .venv-kaggle; \
	elif command -v micromamba >/dev/null; then \
		micromamba create --yes --quiet --prefix "$(CURDIR)/.venv-kaggle" \
			--override-channels --channel conda-forge python=3.12 pip; \
	else \
		echo "error: this needs python3.12 with its venv module, or micromamba" >&2; exit 1; \
	fi
