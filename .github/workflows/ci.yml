name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read

jobs:
  # .ci/run installs Debian's packages, and its tests make namespaces and start engines.
  suite:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
        with: { fetch-depth: 0, persist-credentials: false }
      - uses: mamba-org/setup-micromamba@v2
        with: { micromamba-binary-path: "${{ runner.temp }}/bin/micromamba" }
      - run: >-
          docker run --rm --privileged --network host
          --volume /var/run/docker.sock:/var/run/docker.sock
          --volume "$RUNNER_TEMP/bin/micromamba:/usr/local/bin/micromamba"
          --volume "$PWD:/checkout:ro" python:3.11-bookworm bash -ec
          'apt-get update -qq; apt-get install -qq --no-install-recommends docker.io;
          git config --global safe.directory "*"; git clone /checkout /samerun; /samerun/.ci/run'

  # GitHub's Windows machines and Arm Macs cannot run Linux containers.
  hosts:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15-intel, macos-15, windows-2025]
        python: ["3.11", "3.14"]
        include:
          - { os: ubuntu-24.04, options: --engine }
          - { os: ubuntu-24.04-arm, options: --engine }
          - { os: macos-15-intel, options: --engine }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with: { persist-credentials: false }
      - uses: actions/setup-python@v6
        with: { python-version: "${{ matrix.python }}" }
      - if: runner.os == 'macOS' && matrix.options
        run: brew install colima docker && colima start
      - run: python -m pip install --prefer-binary ".[sigstore]"
      - run: python tests/hosts/this_machine.py ${{ matrix.options }}
