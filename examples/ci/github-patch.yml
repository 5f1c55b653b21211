# For .github/workflows/. It plans patch.yaml on a pull request, and rolls it on a merge. See docs/ci.md.
name: Patch

on:
  pull_request:
    paths: [patch.yaml]
  push:
    branches: [main]
    paths: [patch.yaml]
  workflow_dispatch:
    inputs:
      wave:
        description: The wave to approve. Leave it empty to carry on with a job that ran out of time.

permissions:
  contents: read
  id-token: write

env:
  ROLLSET_COSMOS_ENDPOINT: ${{ vars.ROLLSET_COSMOS_ENDPOINT }}
  ROLLSET_SEALING_KEY: ${{ secrets.ROLLSET_SEALING_KEY }}
  SLACK_URL: ${{ secrets.SLACK_URL }}

jobs:
  plan:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: OWNER/rollset@v0.2.0
        with:
          args: plan patch.yaml
          # An identity that can only read, since a pull request can change this file.
          client-id: ${{ vars.AZURE_PLAN_CLIENT_ID }}
          tenant-id: ${{ vars.AZURE_TENANT_ID }}

  roll:
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    environment: fleet
    steps:
      - uses: actions/checkout@v4
      - uses: OWNER/rollset@v0.2.0
        with:
          # A hosted runner ends a job after six hours. Running the job again joins the same run.
          args: apply patch.yaml --timeout 350m
          allowed-states: awaiting_approval
          client-id: ${{ vars.AZURE_CLIENT_ID }}
          tenant-id: ${{ vars.AZURE_TENANT_ID }}

  carry-on:
    if: github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    environment: fleet
    steps:
      - uses: OWNER/rollset@v0.2.0
        with:
          args: >-
            ${{ inputs.wave && format('approve --wave {0}', inputs.wave) || 'wait' }}
            campaign/monthly --timeout 350m
          allowed-states: awaiting_approval
          client-id: ${{ vars.AZURE_CLIENT_ID }}
          tenant-id: ${{ vars.AZURE_TENANT_ID }}
