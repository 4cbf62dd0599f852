# Every target sets up .venv from uv.lock by itself. PYTHON=/path/to/python picks the interpreter.
BIN := $(CURDIR)/.venv/bin
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1 VECLIB_MAXIMUM_THREADS=1
PYTEST = $(ONE_THREAD) "$(BIN)/python" -m pytest -n 2 --dist loadfile
# A test that hangs shows its stack and fails, instead of holding up the run.
NO_HANGS := -o faulthandler_timeout=600 -o faulthandler_exit_on_timeout=true

.PHONY: help setup test test-slow lint demo docs examples notebooks bench check-install check-lowest

help:
	@echo "make setup          install everything into .venv"
	@echo "make demo           fit the examples in configs/ and write their reports to out/"
	@echo "make test           run the tests (ARGS goes to pytest)"
	@echo "make test-slow      run the long studies"
	@echo "make lint           check style, types, imports and the structure"
	@echo "make docs           build the manual as a site, in out/site"
	@echo "make examples       run the manual's examples again, in place (ARGS names pages)"
	@echo "make notebooks      run the notebooks again, in place"
	@echo "make bench          run the benchmarks (ARGS goes to them)"
	@echo "make check-install  run the README's example from a wheel and from a git install"
	@echo "make check-lowest   run the tests on the lowest versions allowed (ARGS goes to pytest)"

setup:
	@bash scripts/bootstrap.sh

test: setup
	$(PYTEST) $(NO_HANGS) $(ARGS)

test-slow: setup
	$(PYTEST) -m slow $(ARGS)

lint: setup
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"
	"$(BIN)/python" scripts/structure.py

demo: setup
	@set -e; for config in configs/*.toml; do \
		echo; echo "== $$config"; \
		"$(BIN)/bayesreg" run "$$config" --out "out/$$(basename "$$config" .toml)"; \
	done
	@echo; echo "Open these reports in a browser:"
	@set -e; for config in configs/*.toml; do \
		ls -1 "$(CURDIR)/out/$$(basename "$$config" .toml)"/*.html; \
	done

# From nothing each time, since Sphinx does not repeat the warnings of a page that it has cached.
docs:
	@bash scripts/bootstrap.sh --group docs
	rm -rf out/site out/sphinx
	"$(BIN)/python" -m sphinx --fail-on-warning --quiet --conf-dir docs --doctree-dir out/sphinx \
		. out/site
	@echo "Open $(CURDIR)/out/site/index.html"

examples: setup
	$(ONE_THREAD) "$(BIN)/python" scripts/run_examples.py $(ARGS)

# A call that took over a second would leave its line of progress in the saved output.
NO_PROGRESS := --IPKernelApp.exec_lines=import bayesreg.base.progress as _p; _p.QUIET_SECONDS = 1e9

# PATH comes first so that the "python3" kernel is the one in .venv.
notebooks: setup
	PATH="$(BIN):$$PATH" $(ONE_THREAD) "$(BIN)/python" -m nbconvert --to notebook --execute \
		--inplace --ExecutePreprocessor.record_timing=False --ClearMetadataPreprocessor.enabled=True \
		--ExecutePreprocessor.extra_arguments="$(NO_PROGRESS)" \
		--ClearMetadataPreprocessor.clear_notebook_metadata=False \
		--ClearMetadataPreprocessor.preserve_cell_metadata_mask=tags notebooks/*.ipynb

# An inherited core type or cache size would make OpenBLAS pick kernels for another processor.
bench:
	@bash scripts/bootstrap.sh --extra bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE "$(BIN)/python" -m benchmarks $(ARGS)

check-install:
	@bash scripts/check-install.sh

check-lowest: BIN := $(CURDIR)/.venv-lowest/bin
check-lowest:
	@bash scripts/install-lowest.sh
	$(PYTEST) $(NO_HANGS) $(ARGS)
