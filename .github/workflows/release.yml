name: Release

on:
  push:
    tags: ["v[0-9]+.*"]

permissions:
  contents: write

env:
  GH_TOKEN: ${{ github.token }}

jobs:
  draft:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      # The action installs the release that its own Cargo.toml names.
      - run: grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes 'See CHANGELOG.md for the upgrade steps.'

  binaries:
    needs: draft
    strategy:
      matrix:
        include:
          - { target: x86_64-unknown-linux-musl, os: ubuntu-24.04, tool: cargo-zigbuild }
          - { target: aarch64-unknown-linux-musl, os: ubuntu-24.04, tool: cargo-zigbuild }
          - { target: x86_64-apple-darwin, os: macos-latest, tool: cargo }
          - { target: aarch64-apple-darwin, os: macos-latest, tool: cargo }
          - { target: x86_64-pc-windows-msvc, os: windows-latest, tool: cargo }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    env:
      RUSTUP_TOOLCHAIN: "1.95"
      # aws-lc's assembly for Windows, without NASM on the runner.
      AWS_LC_SYS_PREBUILT_NASM: 1
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal --target ${{ matrix.target }}
      - uses: taiki-e/upload-rust-binary-action@v1
        with:
          bin: rollset
          target: ${{ matrix.target }}
          build-tool: ${{ matrix.tool }}
          tar: all
          zip: windows
          checksum: sha256
          token: ${{ github.token }}

  publish:
    needs: binaries
    runs-on: ubuntu-24.04
    steps:
      - run: gh release edit "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft=false
