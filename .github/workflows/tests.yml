name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
        # Only 3.14 has onnxruntime, and so runs the tests of the ONNX export.
        python: ["3.14", "3.15"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Run the README's test command
        run: |
          command=$(grep -m1 'bin/pytest' README.md | tr -d '\r')
          if [ "$RUNNER_OS" = Windows ]; then
            command=${command//.venv\/bin/.venv/Scripts}
            command=${command/python3/python}
          fi
          bash -c "$command"
