name: CPU
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: bash .ci/run
  # The README's command, as on a user's machine: without torch, JAX and CuPy.
  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        dependencies: [oldest, newest]
        include:
          - {dependencies: oldest, python: "3.11"}
          - {dependencies: newest, python: "3.14"}
          - {os: macos-15-intel, dependencies: newest, python: "3.13"}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - name: Hold the default dependencies to their lower bounds
        if: matrix.dependencies == 'oldest'
        run: |
          python -m pip install --quiet uv
          uv pip compile pyproject.toml --resolution lowest-direct --no-deps --output-file oldest.txt
          echo "PIP_CONSTRAINT=oldest.txt" >> "$GITHUB_ENV"
      - run: python run.py test
