PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv
NPM := npm --silent --prefix dashboard
NODE_MODULES := dashboard/node_modules/.package-lock.json
DASHBOARD := layers/core/turnlog/static/manifest.json
# Three workers fill two cores, because tests also wait for servers and browsers.
PYTEST := $(BIN)/pytest -n 3 --dist worksteal

# uv installs no bytecode. Without a cache, every process that a test starts compiles its imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: dashboard demo test test-fast test-recorder test-firefox lint lint-js bench contract pins

demo: .venv/product $(DASHBOARD)
	$(BIN)/turnlog demo

test: .venv/tools $(DASHBOARD)
	$(NPM) test
	$(PYTEST) $(ARGS)

# SQLite alone: no emulator, browser, agent framework or fuzzing.
test-fast: .venv/tools $(DASHBOARD)
	$(PYTEST) -k "not dynamodb" -m "not slow" tests/api tests/guardrails tests/services tests/traces $(ARGS)

# The recorder's tests on the oldest Python that it supports, with only its own distribution
# installed. uv finds or downloads that Python; pyenv reveals it only if PYENV_VERSION names it.
RECORDER_VENV := .build/recorder
test-recorder: .venv/tools
	PYENV_VERSION=3.11 $(UV) venv -q --allow-existing --no-project --python 3.11 $(RECORDER_VENV)
	$(UV) pip install -q --python $(RECORDER_VENV) --reinstall-package turnlog-recorder ./recorder \
		-c requirements/tools.txt httpx opentelemetry-exporter-otlp-proto-http pydantic pytest-xdist
	TEST_TURNLOG_COMMAND=$(abspath $(BIN)/turnlog) $(RECORDER_VENV)/bin/pytest tests/recorder \
		--confcutdir tests/recorder -p tests.support.external_server $(ARGS)

# The browser tests in the Firefox on PATH. Later Playwrights send a command that Firefox 153 lacks.
test-firefox: .venv/tools $(DASHBOARD)
	$(UV) pip install -q --python .venv --target .build/firefox playwright==1.64.1
	TEST_BROWSER=firefox PYTHONPATH=.build/firefox $(BIN)/pytest $(or $(ARGS),tests/browser)

lint: .venv/tools lint-js
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/cfn-lint template.yaml

lint-js: $(NODE_MODULES)
	$(NPM) run lint

dashboard: $(DASHBOARD)

$(DASHBOARD): $(NODE_MODULES) $(shell find dashboard/src dashboard/public dashboard/vite.config.ts)
	$(NPM) run build

$(NODE_MODULES): dashboard/package-lock.json
	@command -v npm >/dev/null || { echo "Building the dashboard needs Node 26 and npm on PATH." >&2; exit 1; }
	npm --prefix dashboard ci --include=dev --loglevel error

# turnlog beside MLflow and Phoenix, then alone on large inputs. See docs/reference/performance.md.
bench: .venv/tools $(DASHBOARD)
	$(BIN)/python -m benchmarks.compare $(ARGS)
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.dashboard --no-install
	$(BIN)/python -m benchmarks.analytics
	$(BIN)/python -m benchmarks.analytics_routes
	$(BIN)/python -m benchmarks.score_queries
	$(BIN)/python -m benchmarks.long_runs
	$(BIN)/python -m benchmarks.replay

# Rewrites docs/openapi.json, docs/trace.schema.json and the dashboard's API types from the code.
contract: .venv/tools $(NODE_MODULES)
	REWRITE_DOCS=1 $(BIN)/pytest -q tests/api/test_contract.py -k published_document
	$(NPM) run api-types

# Each framework's example, in its own environment under .build/frameworks.
.PHONY: test-frameworks
test-frameworks: .venv/tools
	FRAMEWORK_TESTS=1 $(BIN)/pytest tests/examples/test_examples.py $(ARGS)

# The real template, built and deployed by SAM onto an emulator on loopback.
.PHONY: stack stack-down stack-test invoke
stack stack-down: .venv/tools
	$(BIN)/python -m scripts.stack $(if $(findstring down,$@),down,up)

# Runs one function that `make stack` built, without Docker: FUNCTION=list [EVENT=events/list.json]
invoke: .venv/tools
	@$(BIN)/python -m scripts.invoke

stack-test: .venv/tools
	STACK_TESTS=1 $(BIN)/pytest tests/aws/stack $(ARGS)

# Rewrites the pinned versions from pyproject.toml.
EXPORT := $(UV) export -q --no-emit-project --no-hashes --no-header --no-annotate
# Not httpx2, which genai-prices imports.
LOCAL_ONLY := awscrt httptools mcp opentelemetry-exporter-otlp-proto-http opentelemetry-sdk \
	platformdirs rich typer uvicorn uvloop
# A layer of their own, for the functions that open the analytics index.
ANALYTICS := duckdb tzdata
# Another, for the function that trains evaluators.
TRAINING := numpy
pins: $(UV)
	$(EXPORT) --no-default-groups -o requirements/product.txt
	$(EXPORT) --all-extras --all-groups -o requirements/tools.txt
	$(EXPORT) --no-default-groups --extra aws $(LOCAL_ONLY:%=--prune %) $(ANALYTICS:%=--prune %) \
		$(TRAINING:%=--prune %) -o requirements/layer.txt
	grep $(ANALYTICS:%=-e ^%==) requirements/product.txt > requirements/analytics-layer.txt
	grep $(TRAINING:%=-e ^%==) requirements/product.txt > requirements/training-layer.txt

$(UV):
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q --disable-pip-version-check uv

.venv/product .venv/tools: .venv/%: requirements/%.txt pyproject.toml | $(UV)
	$(UV) pip install -q --python .venv -r $< -e .
	touch $@
