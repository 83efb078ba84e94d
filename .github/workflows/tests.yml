name: tests

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

env:
  LIBTPU: required # or the compiler's tests could be skipped here with nobody noticing

jobs:
  reference:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: PYTHON=python3.13 .ci/run

  weekly:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        target: [test-oldest, test-newest, test-no-libtpu, test-hosts, test-installs, test-release]
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # test-release takes notebooks from the history
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.11
            3.12
            3.13
      - run: make ${{ matrix.target }} PYTHON=python3.13
