name: Release builds

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-22.04, ubuntu-22.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: rustup toolchain install stable --profile minimal && rustup default stable

      - name: Build the command and the C library
        env:
          CARGO_PROFILE_RELEASE_STRIP: "true"
        run: |
          cargo build --release --locked -p inferrite-cli -p inferrite-capi
          mkdir dist
          shopt -s extglob nullglob
          cp target/release/inferrite?(.exe) target/release/?(lib)inferrite_c.@(a|so|dylib|dll|lib|dll.lib) dist
          cp crates/capi/include/inferrite.h LICENSE-* dist
          dist/inferrite devices
          tar -czf inferrite-${{ matrix.runner }}.tar.gz -C dist .

      - name: Build the wheel
        uses: PyO3/maturin-action@v1
        with:
          args: --release --locked --manifest-path crates/python/Cargo.toml --out wheels
          manylinux: "2_28"
      - name: Test the wheel
        run: |
          pip install wheels/*.whl pytest pillow
          pytest crates/python -k "not opencl"
      - name: Test the wheel on Ray
        if: matrix.runner == 'ubuntu-22.04'
        run: pip install "ray[data]" && pytest crates/python/tests/on_ray.py

      - uses: actions/upload-artifact@v4
        with:
          name: inferrite-${{ matrix.runner }}
          path: |
            inferrite-*.tar.gz
            wheels/*.whl
