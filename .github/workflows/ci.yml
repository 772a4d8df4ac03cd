name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: ${{ matrix.mysql }}, ${{ matrix.redis }}
    runs-on: ubuntu-24.04
    # MariaDB is installed from Debian 12's packages, and the other servers from conda-forge.
    container: golang:1.26-bookworm
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        include:
          - { mysql: mysql-8.4, redis: redis-8, run: .ci/run }
          - { mysql: mysql-8.0, redis: redis-6.2, run: go test ./... }
          - { mysql: mysql-9.6, redis: valkey, run: go test ./... }
          - { mysql: mariadb-10.11, redis: redis-7, run: go test ./... }
    env:
      CACHEPLUGIN_TEST_MYSQL_FLAVOR: ${{ matrix.mysql }}
      CACHEPLUGIN_TEST_REDIS_FLAVOR: ${{ matrix.redis }}
      GOTOOLCHAIN: auto
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - name: Prepare the container
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          apt-get update
      - run: ${{ matrix.run }}

  compose:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: docker compose up --build --wait
      - if: failure()
        run: docker compose logs
