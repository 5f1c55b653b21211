# For .github/workflows/. It builds an image version with Packer, and rolls it through one set. See docs/ci.md.
name: Image

on:
  push:
    branches: [main]
    paths: ["packer/**"]

permissions:
  contents: read
  id-token: write

env:
  VERSION: 1.0.${{ github.run_number }}

jobs:
  build:
    runs-on: ubuntu-latest
    environment: fleet
    steps:
      - uses: actions/checkout@v4
      - uses: azure/login@v2
        with:
          client-id: ${{ vars.AZURE_CLIENT_ID }}
          tenant-id: ${{ vars.AZURE_TENANT_ID }}
          subscription-id: ${{ vars.AZURE_SUBSCRIPTION_ID }}
      - uses: hashicorp/setup-packer@v3
      # The template has `use_azure_cli_auth = true`, and publishes `var.version` to the gallery.
      - run: packer init packer && packer build -var "version=$VERSION" packer

  # A job of its own, so that running it again builds nothing, and joins the run.
  roll:
    needs: build
    runs-on: ubuntu-latest
    environment: fleet
    env:
      ROLLSET_COSMOS_ENDPOINT: ${{ vars.ROLLSET_COSMOS_ENDPOINT }}
      ROLLSET_SEALING_KEY: ${{ secrets.ROLLSET_SEALING_KEY }}
    steps:
      - uses: OWNER/rollset@v0.2.0
        with:
          args: >-
            roll ${{ vars.SCALE_SET_ID }} --image ${{ vars.IMAGE_ID }}/versions/${{ env.VERSION }}
            --on-failure rollback --timeout 350m
          client-id: ${{ vars.AZURE_CLIENT_ID }}
          tenant-id: ${{ vars.AZURE_TENANT_ID }}
