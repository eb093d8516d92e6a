# Needs Python 3.11 or later, git and make. Everything else is installed inside this folder.
PYTHON ?= python3
BIN ?= $(HOME)/.local/bin
UV := .tools/bin/uv
RUN := $(UV) run --frozen

.PHONY: demo install test test-quick lint test-agents test-cluster test-local benchmarks programs

demo: $(UV)
	$(RUN) --no-dev sapwood demo
	@command -v sapwood > /dev/null || echo 'For the `sapwood` command itself, run `make install`.'

# One link, so that `python` and `pytest` on PATH stay those of the user's own project.
# EXTRAS="local train ray" adds any of those.
install: $(UV)
	$(UV) sync --frozen --inexact --no-dev $(addprefix --extra=,$(EXTRAS))
	mkdir -p "$(BIN)"
	ln -sf "$(CURDIR)/.venv/bin/sapwood" "$(BIN)/sapwood"
	@command -v sapwood > /dev/null || echo 'Put it on your PATH: export PATH="$(BIN):$$PATH"'

test: $(UV) programs
	$(RUN) pytest -n auto

# A file stays with one worker, so that a run which its tests share is made once.
test-quick: $(UV) programs
	$(RUN) pytest -n auto --dist loadfile -m quick

lint: $(UV)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports

# The next two start other people's programs, so they run in a network namespace with loopback alone.
test-agents: $(UV) programs
	npm install --silent --prefix .tools/agents @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.4
	$(UV) sync --frozen --inexact
	unshare -rn .venv/bin/pytest tests/agents/coding/programs

test-cluster: $(UV) programs
	$(UV) sync --frozen --inexact --extra ray
	unshare -rn .venv/bin/pytest tests/execution/compute/ray

# Downloads torch and a 135M model. It has its own environment, where pip can take a machine's own build of torch.
test-local:
	$(PYTHON) -m venv .tools/local
	.tools/local/bin/pip install --quiet torch==2.13.0 --editable ".[train]" pytest pytest-timeout
	OMP_NUM_THREADS=1 .tools/local/bin/pytest tests/models/local/real_model tests/training/finetune/real_model

benchmarks: $(UV) programs
	$(RUN) python -m benchmarks

programs:
	@sh .ci/install-programs

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet --disable-pip-version-check uv
