PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL ?= $(BIN)/pip install --quiet --no-compile
UV ?= uv
TPU_PYTHON ?= 3.13
# A temporary environment with the latest versions that pyproject.toml allows, and no pins.
RUN_UNPINNED = $(UV) run --quiet --isolated --no-project

.PHONY: demo test test-fast test-unpinned test-tpu-versions lint

demo: .venv/installed
	$(BIN)/padtf demo

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-fast: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow"

# The README's install line with extras.
test-unpinned:
	$(RUN_UNPINNED) --python $(PYTHON) --with-editable '.[tensorflow,serve]' python tests/install/import_modules.py

# The Python and TensorFlow versions of tensorflow-tpu, on a CPU.
test-tpu-versions: RUN = $(RUN_UNPINNED) --python $(TPU_PYTHON) --with-editable '.[tensorflow,serve]' \
	--with 'tensorflow==2.20.*' --with pytest --with hypothesis
test-tpu-versions:
	$(RUN) python tests/install/import_modules.py
	$(RUN) python -m pytest tests/jobs/test_train_evaluate.py -k resumes

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: .python-version pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) -r requirements.txt -e .
	touch $@

.venv/installed-dev: .venv/installed requirements-dev.txt
	$(INSTALL) -r requirements-dev.txt
	touch $@
