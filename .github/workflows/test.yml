name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  CI: "true"
  CHECKPOINT_DISABLE: "1"

# The jobs run as root in Debian 12, whose packages the tests unpack. The tests of Nomad and Docker
# make namespaces of their own, which takes a privileged container.
jobs:
  ci:
    runs-on: ubuntu-24.04
    container:
      image: golang:1.26-bookworm
      options: --privileged
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/prepare
      - run: .ci/run

  consul:
    runs-on: ubuntu-24.04
    container:
      image: golang:1.26-bookworm
      options: --privileged
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        version: [1.15.10, 1.21.5, 1.22.7, 2.0.0]
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/prepare
      - name: Test against Consul ${{ matrix.version }}
        env:
          REGISTRAR_CONSUL_VERSION: ${{ matrix.version }}
        run: make test-consul CONSUL="$(scripts/tool consul-release)/consul"
