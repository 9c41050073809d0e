name: release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-22.04, ubuntu-22.04-arm]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: cargo install --locked --path server/cli --root dist && strip dist/bin/refmap
      - run: dist/bin/refmap enrich examples/orders/pipeline.toml examples/orders/events
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --out wheels
          manylinux: "2_28"
          rust-toolchain: "1.95"
      - uses: actions/upload-artifact@v4
        with:
          name: refmap-${{ runner.os }}-${{ runner.arch }}
          path: |
            dist/bin/refmap
            wheels/*.whl
