# Each target installs what it needs. The Java targets also need a JDK and Maven.
BIN := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
RUN := .venv/$(BIN)
# uv selects the interpreter in .python-version, and recreates a .venv that has another.
UV := $(or $(shell command -v uv),.venv-uv/$(BIN)/uv)
MAVEN := mvn -B -ntp -q -f java/pom.xml
OLDEST_ORT := 1.18.0
NEWEST_JAVA_ORT := 1.32.0
GPU_BACKENDS ?= triton torch tensorrt cuda

.PHONY: install install-dev demo sample test lint test-python test-oldest test-java java bench test-gpu gpu-summary

demo: sample
	$(RUN)/netgraph bench build/sample -o build/card --limit 100
	$(RUN)/netgraph bench build/sample-entity -o build/card-entity --limit 100

test: lint test-java test-oldest test-python

.venv-uv/$(BIN)/uv:
	python3 -m venv --clear .venv-uv
	.venv-uv/$(BIN)/python -m pip install -q uv

install: $(UV)
	$(UV) sync -q --inexact

install-dev: $(UV)
	$(UV) sync -q --inexact --extra triton --extra tensorrt --group dev

sample: install
	$(RUN)/netgraph export sample -o build/sample
	$(RUN)/netgraph export sample-entity -o build/sample-entity

lint: install-dev
	$(RUN)/ruff check .
	$(RUN)/ruff format --check .
	$(RUN)/mypy
	$(RUN)/lint-imports --no-cache

# PYTEST_FLAGS=--thorough runs the full matrix.
test-python: install-dev java
	$(RUN)/pytest -q -n auto --maxprocesses 4 --dist worksteal $(PYTEST_FLAGS)

# model.onnx alone on the oldest ONNX Runtime, which has no build for Python 3.13 or newer.
CHECK_ON_OLDEST := $(UV) run -q --no-project --isolated --python ">=3.9,<3.13" --with onnxruntime==$(OLDEST_ORT) \
	--with "numpy<2" tests/standalone_check.py
test-oldest: sample
	$(CHECK_ON_OLDEST) build/sample/model.onnx tests/data/odd-states.jsonl.gz
	$(CHECK_ON_OLDEST) build/sample-entity/model.onnx build/sample-entity/goldens.jsonl.gz

java:
	$(MAVEN) package -Donnxruntime.oldest=$(OLDEST_ORT)

# In JAVA_TEST_FLAGS, -Djvm=PATH/bin/java selects another Java runtime, and -Dnetgraph.thorough runs the full matrix.
# The memory tests have their own execution, which runs on the default ONNX Runtime only.
JAVA_TESTS := -DskipTests=false test-compile surefire:test@default-test
test-java: export MAVEN_OPTS += -XX:TieredStopAtLevel=1
test-java: sample
	$(MAVEN) $(JAVA_TESTS) -Donnxruntime.version=$(OLDEST_ORT) -Dnetgraph.fullSize $(JAVA_TEST_FLAGS)
	$(MAVEN) $(JAVA_TESTS) -Donnxruntime.version=$(NEWEST_JAVA_ORT) $(JAVA_TEST_FLAGS)
	$(MAVEN) test -DskipTests=false $(JAVA_TEST_FLAGS)

bench: install-dev java
	$(RUN)/pytest tests/bench -q --benchmark-autosave --benchmark-columns=median,mean,rounds --benchmark-time-unit=ms

gpu-summary: install-dev
	$(RUN)/python -m tests.gpu.summary

# onnxruntime-gpu overwrites onnxruntime's files, so it is installed last, in a separate environment.
GPU := .venv-gpu/$(BIN)
test-gpu: $(UV)
	$(UV) venv -q --clear .venv-gpu
	$(UV) pip install -q --python $(GPU)/python -e ".[triton,tensorrt,cuda]" --group test
	$(UV) pip uninstall -q --python $(GPU)/python onnxruntime
	$(UV) pip install -q --python $(GPU)/python --reinstall --no-deps onnxruntime-gpu
	$(GPU)/pytest -q tests/gpu --gpu "$(GPU_BACKENDS)"
	$(GPU)/netgraph export sample -o build/sample-bf16 --precision bf16
	for backend in $(GPU_BACKENDS); do \
		$(GPU)/netgraph bench build/sample-bf16 --backend $$backend --device cuda -o build/card-$$backend || exit; \
	done
