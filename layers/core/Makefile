# `sam build` runs this. Each layer is its pinned requirements, for Lambda's Python. The core layer
# has turnlog too.

# In the shell, because make's own functions split a path at its spaces.
ROOT := $(shell cd "$$(dirname "$(strip $(MAKEFILE_LIST))")/../.." && pwd)
TARGET = $(ARTIFACTS_DIR)/python
UV := $(ROOT)/.venv/bin/uv
# Empty means this machine's, which is what the emulator runs.
LAYER_PLATFORM ?= aarch64-manylinux_2_34
LOCAL_ONLY := cli demo local recorder

# Any 3.14 on this machine, pyenv's too; uv fetches one if there is none.
export PYENV_VERSION := 3.14
INSTALL = "$(UV)" pip install -q --no-deps --python 3.14 --target "$(TARGET)" --link-mode copy \
	$(if $(LAYER_PLATFORM),--python-platform $(LAYER_PLATFORM))
RUN = "$(UV)" run -q --no-project --isolated --python 3.14 python
# Lambda cannot write .pyc, and starts three times slower without. SAM's zip resets every file's
# date, so these do not depend on one.
COMPILE = $(RUN) -m compileall -q -j 0 --invalidation-mode unchecked-hash -s "$(ARTIFACTS_DIR)" -p /opt "$(TARGET)"

.PHONY: uv build-CoreLayer build-AnalyticsLayer build-TrainingLayer
uv:
	PYENV_VERSION= $(MAKE) -s -C "$(ROOT)" .venv/bin/uv

build-CoreLayer: uv
	$(INSTALL) --only-binary :all: -r "$(ROOT)/requirements/layer.txt"
	$(INSTALL) --reinstall-package turnlog "$(ROOT)"
	cd "$(TARGET)" && rm -rf bin .lock $(addprefix turnlog/,$(LOCAL_ONLY)) turnlog-*/direct_url.json turnlog-*/uv_cache.json
# FastAPI imports all of this if it is there, only to check that no model uses it.
	rm -rf "$(TARGET)/pydantic/v1"
	$(RUN) "$(ROOT)/layers/core/slim.py" "$(TARGET)/botocore/data"
	$(COMPILE)

build-AnalyticsLayer: uv
	$(INSTALL) --only-binary :all: -r "$(ROOT)/requirements/analytics-layer.txt"
	cd "$(TARGET)" && rm -rf bin .lock
	$(COMPILE)

build-TrainingLayer: uv
	$(INSTALL) --only-binary :all: -r "$(ROOT)/requirements/training-layer.txt"
	cd "$(TARGET)" && rm -rf bin .lock && find numpy -type d -name tests -prune -exec rm -rf {} +
	$(COMPILE)
