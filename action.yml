name: rollset
description: Plans and rolls changes through Azure VM scale sets, with a released rollset binary.

inputs:
  args:
    description: >-
      The command and its arguments, such as `plan patch.yaml`. Quotes group words, and nothing is expanded.
      With none, the action only puts `rollset` on the PATH.
    default: ""
  allowed-states:
    description: States of a run that pass the step besides `succeeded`, such as `awaiting_approval`.
    default: ""
  client-id:
    description: The client id of the identity to sign in as, by OIDC. The job needs `id-token` set to `write`.
    default: ""
  tenant-id:
    description: That identity's tenant.
    default: ""
  working-directory:
    description: Where to run the command.
    default: .
  version:
    description: The release to install, such as `0.2.0`. By default, the version of the action itself.
    default: ""
  sha256:
    description: The checksum that the release's archive must have. By default, the one published beside it.
    default: ""
  releases-url:
    description: A mirror, which serves `vVERSION/FILE`. By default, the releases of the action's repository.
    default: ""

outputs:
  run-id:
    description: The run's id. Of several runs, that of the one which fared worst. Empty for a plan.
    value: ${{ steps.run.outputs.run-id }}
  state:
    description: That run's state.
    value: ${{ steps.run.outputs.state }}
  exit-code:
    description: rollset's own exit code.
    value: ${{ steps.run.outputs.exit-code }}
  json-file:
    description: The path of a file that holds what rollset printed with `--json`.
    value: ${{ steps.run.outputs.json-file }}

runs:
  using: composite
  # Inputs reach the scripts as variables, so that none is ever read as shell code.
  steps:
    - id: install
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/action/install.sh" "$RUNNER_TEMP/rollset" && echo "$RUNNER_TEMP/rollset" >>"$GITHUB_PATH"
      env:
        INPUT_VERSION: ${{ inputs.version }}
        INPUT_SHA256: ${{ inputs.sha256 }}
        INPUT_RELEASES_URL: ${{ inputs.releases-url }}
        ACTION_REPOSITORY: ${{ github.action_repository }}
    - id: run
      if: inputs.args != ''
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/action/run.sh"
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_ALLOWED_STATES: ${{ inputs.allowed-states }}
        INPUT_CLIENT_ID: ${{ inputs.client-id }}
        INPUT_TENANT_ID: ${{ inputs.tenant-id }}
