name: Nightly seeds

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  seeds:
    strategy:
      fail-fast: false
      matrix:
        suite:
          - the_promises_hold_under
          - the_promises_hold_with_checks
          - the_promises_hold_for_a_group
          - campaigns_and_repairs_keep
          - campaigns_from_files_keep
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    env:
      ROLLSET_SIM_SEEDS: 20000
      SUITE: ${{ matrix.suite }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal
      - uses: Swatinem/rust-cache@v2
      # Each night takes seeds that no earlier night has had. A failure names its seed.
      - run: |
          export ROLLSET_SIM_FIRST_SEED=$((GITHUB_RUN_NUMBER * ROLLSET_SIM_SEEDS))
          cargo +1.95 test --locked --release --test simulation "$SUITE" -- --nocapture
