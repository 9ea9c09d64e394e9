name: wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  # The oldest that Cargo.toml allows.
  RUSTUP_TOOLCHAIN: "1.95.0"
  # tools/backend.py does call maturin.
  MATURIN_NO_MISSING_BUILD_BACKEND_WARNING: "1"

defaults:
  run:
    shell: bash

jobs:
  lint-ports:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: >-
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy
          --target aarch64-apple-darwin,x86_64-pc-windows-msvc
      - run: make lint-ports

  # One abi3 wheel for each system serves every supported Python.
  build:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: python tools/pins.py lock
      - uses: PyO3/maturin-action@v1
        with:
          rust-toolchain: ${{ env.RUSTUP_TOOLCHAIN }}
          # PyTorch's own wheels need this glibc too.
          manylinux: ${{ runner.os == 'Linux' && '2_28' || 'off' }}
          args: --release --locked --out dist
      # maturin looks only at the module that it built itself, and auditwheel at the probe too.
      - if: runner.os == 'Linux'
        run: |
          pip install "auditwheel>=6,<7"
          auditwheel show dist/*.whl | tee audit.txt
          tr '\n' ' ' <audit.txt | grep -E 'following +platform +tag: +"manylinux_2_(1[0-9]|2[0-8])_'
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.runner }}
          path: dist

  try:
    needs: build
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
        python: ["3.10", "3.11", "3.12", "3.13", "3.14", "3.15"]
        include:
          - { runner: macos-15, python: "3.15" }
          - { runner: macos-15-intel, python: "3.10" }
          - { runner: windows-2025, python: "3.10" }
          - { runner: windows-2025, python: "3.15" }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v4
        with:
          name: wheel-${{ matrix.runner }}
          path: dist
      - run: pip install dist/*.whl "pytest>=8,<10"
      - run: pytest --noconftest tests/test_platforms.py
      - if: runner.os == 'Linux'
        run: pytest tests/test_run.py

  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: pip install "build>=1,<2" "pytest>=8,<10"
      - run: python -m build --sdist
      - run: pip install dist/*.tar.gz
      - run: pytest tests/test_platforms.py tests/test_run.py
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist
