# Proves each week what the catalogue and docs/old-releases.md say of other releases.
name: versions

on:
  schedule:
    - cron: "23 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  versions:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix: # the catalogue is in parts, since all its releases would not fit on a runner's disk
        script:
          - versions.py
          - prove_catalogue.py '^(loaders|numpy_arrays|other_frameworks|test_)'
          - prove_catalogue.py '^(keras_models|tf_data)'
          - prove_catalogue.py '^(tf_ops|tf_training)'
    defaults:
      run:
        shell: bash # with pipefail, so that tee does not hide a failure
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: |
            3.10
            3.12
            3.11
      - name: Install the Pythons that setup-python no longer has
        run: |
          for version in 2.7 3.6 3.7 3.8 3.9; do
            "$CONDA/bin/conda" create --quiet --yes --override-channels --channel conda-forge \
              --prefix "$RUNNER_TEMP/python$version" "python=$version" pip
          done
      - name: Install the frameworks, with the CPU build of PyTorch
        run: |
          make install
          .venv/bin/uv pip install --python .venv/bin/python --torch-backend cpu --group frameworks
      - name: Measure
        run: |
          for folder in "$RUNNER_TEMP"/python*/bin; do PATH="$PATH:$folder"; done
          env -u GITHUB_STEP_SUMMARY .venv/bin/python benchmarks/${{ matrix.script }} |
            tee "$GITHUB_STEP_SUMMARY"
