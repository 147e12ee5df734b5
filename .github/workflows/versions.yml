# Proves each week that the leaks in docs/old-releases.md are still found on those releases.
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
    timeout-minutes: 60
    defaults:
      run:
        shell: bash # with pipefail, so that tee does not hide a failure
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: |
            3.10
            3.11
      - name: Install the Pythons that setup-python no longer has
        run: |
          for version in 2.7 3.6 3.7; do
            "$CONDA/bin/conda" create --quiet --yes --override-channels --channel conda-forge \
              --prefix "$RUNNER_TEMP/python$version" "python=$version" pip
          done
      - run: make install
      - name: Measure
        run: |
          for folder in "$RUNNER_TEMP"/python*/bin; do PATH="$PATH:$folder"; done
          env -u GITHUB_STEP_SUMMARY .venv/bin/python benchmarks/versions.py |
            tee "$GITHUB_STEP_SUMMARY"
