# Runs the suite on the newest TensorFlow and NumPy, to hear of a new leak before users do.
name: newest

on:
  schedule:
    - cron: "41 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  suite:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v6
      # The newest NumPy needs a newer Python than the project's own CI uses.
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      # Nothing is pinned or cached, so this installs the newest of everything.
      - run: make suite ARGS="--leak-strict --leak-json=leaks.json --leak-report=leaks.html"
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: leaks
          path: leaks.*
          retention-days: 90
