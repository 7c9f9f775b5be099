name: GPU
# By hand only: a pull request must not be able to run its code on a self-hosted machine.
on: workflow_dispatch
permissions:
  contents: read
concurrency: gpu
jobs:
  card:
    # The runner needs an NVIDIA driver for CUDA 13.
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 30
    env:
      OUT: build/gpu
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: python -m venv .venv && .venv/bin/pip install --quiet --editable '.[cuda13,test,test-frameworks]'
      - run: .venv/bin/python ci/gpu
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: gpu-results
          path: build/gpu
