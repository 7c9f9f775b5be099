name: Wheels
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  # The kernels need no system's own compiler, so Linux builds every wheel.
  build:
    strategy:
      fail-fast: false
      matrix:
        platform: [linux-x86_64, linux-arm64, macos-arm64, windows-x86_64]
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: python -m pip wheel --no-deps --wheel-dir dist .
        env:
          LONGAXIS_PLATFORM: ${{ matrix.platform }}
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.platform }}
          path: dist/*.whl
  check:
    needs: build
    strategy:
      fail-fast: false
      matrix:
        platform: [linux-x86_64, linux-arm64, macos-arm64, windows-x86_64]
        python: ["3.14", "3.15"]
        include:
          - {platform: linux-x86_64, os: ubuntu-latest}
          - {platform: linux-arm64, os: ubuntu-24.04-arm}
          - {platform: macos-arm64, os: macos-latest}
          - {platform: windows-x86_64, os: windows-latest}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v8
        with:
          name: ${{ matrix.platform }}
          path: dist
      - run: python -m pip install --prefer-binary "$(echo dist/*.whl)[test]"
      # The library with bounds checks is no part of a wheel.
      - run: python -m pytest -n auto tests/compiled tests/test_regression.py -k "not stay_in_bounds"
