name: ci

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      # The last is the default. The tests install the package on the others.
      - uses: actions/setup-python@v6
        with:
          python-version: |
            3.10
            3.13
            3.11
      - uses: mamba-org/setup-micromamba@v3 # for actionlint and a free-threaded Python
        with:
          init-shell: none
      # pip would take the CUDA build of this release, which is several GB.
      - name: Install the CPU build of PyTorch
        run: |
          make install
          .venv/bin/uv pip install --python .venv/bin/python --compile-bytecode \
            --torch-backend cpu --group frameworks
      - run: .ci/run
