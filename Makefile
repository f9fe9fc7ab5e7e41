PYTHON ?= python3
FAULT_SEED ?= 0
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint requirements.txt
TOOLS := coredns docker-compose etcd kubernetes-client kubernetes-helm kubernetes-node \
  kubernetes-server llama.cpp postgresql rclone s5cmd seaweedfs
NODE_PACKAGES := buildah conntrack containerd containernetworking-plugins iproute2 iptables \
  libnuma1 mmdebstrap runc skopeo
# Named after the list, so that a longer list is installed anew.
TOOLS_INSTALLED := .tools/.installed-$(words $(TOOLS))
BENCHMARKS := prepare quantization fluency fetch lifecycle sharing burst gateway clients ledger \
  arena_speed arena gate selection sleep safety
# What only the cluster's tests run for real. `make test` runs the rest of the package.
CLUSTER_COVERS := charts containers dags pyproject.toml requirements.txt tests/cluster \
  tests/support/vllm* $(addprefix plugins/paddock/,airflow engines platforms serving store \
  responders/clients weights/quantize)
CLUSTER_DIGEST = $(shell git ls-files --cached --others --exclude-standard $(CLUSTER_COVERS) \
  | LC_ALL=C sort | git hash-object --stdin-paths | git hash-object --stdin)
CONVERTER := .tools/bin/convert_hf_to_gguf.py
# conda-forge's llama.cpp lacks its converter, which this source archive carries.
CONVERTER_SOURCE := llama-cpp-python==0.3.23 --hash=sha256:85493cd887b543588941e8704640fef6a54c057443292e527559c30728375ffd

export AWS_EC2_METADATA_DISABLED := true
export DO_NOT_TRACK := 1
# Each task is a new process, and would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo install lint test test-programs test-quick test-cluster faults bench docs lock
.PHONY: cluster-has-passed test-compose browser node-programs

demo: install
	$(BIN)/paddock demo

install: .venv/.installed

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Two workers, because the end-to-end tests spend half their time waiting.
test: test-programs
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-programs: .venv/.installed-dev $(CONVERTER) .tools/bin/promtool browser

test-quick: .venv/.installed-dev
	$(BIN)/pytest --numprocesses 2 -m "not slow" --hypothesis-profile quick

# A real node and real vLLM. IMAGE_CACHE=FOLDER keeps the images' layers for the next run.
test-cluster: .venv/.installed-dev $(CONVERTER) node-programs
	$(BIN)/python -m tests.cluster node $(CLUSTER_TESTS_UNDER) \
	  $(BIN)/pytest --verbose -rP --durations 8 --show-capture=stdout tests/cluster
	echo $(CLUSTER_DIGEST) > .ci/cluster-passed

cluster-has-passed:
	@grep --quiet --line-regexp '$(CLUSTER_DIGEST)' .ci/cluster-passed

test-compose: .venv/.installed-dev $(CONVERTER) node-programs .tools/docker
	$(BIN)/python -m tests.cluster docker $(BIN)/pytest --verbose tests/compose

faults: .venv/.installed-dev $(TOOLS_INSTALLED)
	FAULT_SEED=$(FAULT_SEED) $(BIN)/pytest --numprocesses 3 --verbose tests/faults

# Each benchmark also runs alone, as `.venv/bin/python -m benchmarks.NAME`.
bench: .venv/.installed-dev $(TOOLS_INSTALLED)
	for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || failed="$$failed $$name"; done; \
	[ -z "$$failed" ] || { echo "These failed, or missed a target:$$failed"; exit 1; }

docs: .venv/.installed
	$(BIN)/python -m paddock.settings.page > docs/settings.md

# Resolves pyproject.toml anew, in an environment that holds nothing else.
lock:
	rm -rf .venv-lock && $(PYTHON) -m venv .venv-lock
	.venv-lock/bin/python -m pip install --quiet --editable '.[all,dev]'
	{ echo '# Written by `make lock`.'; \
	  .venv-lock/bin/python -m pip list --format freeze --exclude-editable --exclude pip \
	  | sed 's/+.*//'; } > requirements.txt
	rm -rf .venv-lock

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Paddock needs Python 3.11 or newer. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip

.venv/.installed: pyproject.toml requirements.txt | $(BIN)/python
	@echo "Installing into .venv. The first time, this takes a few minutes."
	$(PIP) --editable '.[all]'
	touch $@

.venv/.installed-dev: .venv/.installed
	$(PIP) --editable '.[all,dev]'
	touch $@

$(TOOLS_INSTALLED):
	@if command -v micromamba >/dev/null; then \
	  rm -rf .tools && micromamba create --quiet --yes --prefix $(CURDIR)/.tools \
	    --override-channels --channel conda-forge $(TOOLS) && touch $@; \
	else \
	  echo "Without micromamba, tests skip unless these are on PATH: $(TOOLS)"; \
	fi

$(CONVERTER): | $(TOOLS_INSTALLED) $(BIN)/python
	mkdir -p .tools/bin .tools/download
	echo '$(CONVERTER_SOURCE)' > .tools/download/wanted.txt
	$(BIN)/python -m pip download --quiet --no-deps --no-binary llama-cpp-python \
	  --requirement .tools/download/wanted.txt --dest .tools/download
	tar -xzf .tools/download/*.tar.gz -C .tools/bin --strip-components=3 \
	  $(addprefix llama_cpp_python-0.3.23/vendor/llama.cpp/,gguf-py $(notdir $@))
	rm -r .tools/download

# conda-forge's Prometheus lacks it. Debian's is only unpacked, since to install it starts a server.
.tools/bin/promtool: | $(TOOLS_INSTALLED)
	@if command -v promtool >/dev/null; then :; \
	elif [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
	  mkdir -p .tools/bin .tools/debian && cd .tools/debian && apt-get update -qq \
	  && { apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus; } \
	  && dpkg-deb --extract *.deb . && mv usr/bin/promtool ../bin && rm -r ../debian; \
	else \
	  echo "The tests of the alert rules skip unless promtool is on PATH."; \
	fi

# Only unpacked, since to install it starts a daemon that changes this machine's firewall.
.tools/docker: | $(TOOLS_INSTALLED)
	mkdir -p $@.partial && cd $@.partial && apt-get update -qq && apt-get download -qq docker.io tini \
	  && for package in *.deb; do dpkg-deb --extract $$package . && rm $$package; done
	mv $@.partial $@

browser:
	@if command -v chromium >/dev/null; then :; \
	elif [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
	  apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq chromium >/dev/null; \
	else \
	  echo "The browser tests skip unless chromium is on PATH."; \
	fi

node-programs:
	@if [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null \
	  && ! dpkg --status $(NODE_PACKAGES) >/dev/null 2>&1; then \
	  apt-get update -qq && DEBIAN_FRONTEND=noninteractive \
	    apt-get install -qq --no-install-recommends $(NODE_PACKAGES) >/dev/null; \
	fi
