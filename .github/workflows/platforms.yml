name: Other platforms

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: windows-2025, target: x86_64-pc-windows-msvc }
          # Downloads need a Java runtime there, for the system's certificates.
          - runner: ubuntu-24.04
            target: aarch64-linux-android
            packages: -p inferrite-cli -p inferrite-capi -p inferrite-delegate --no-default-features --features generate,media,onnx,opencl,simd,tflite
          - runner: ubuntu-24.04
            target: armv7-linux-androideabi
            packages: -p inferrite-cli -p inferrite-capi -p inferrite-delegate --no-default-features --features generate,media,onnx,opencl,simd,tflite
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.94 --profile minimal --target ${{ matrix.target }}
      - run: cargo +1.94 check --locked --target ${{ matrix.target }} ${{ matrix.packages }}
