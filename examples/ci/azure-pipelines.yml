# It plans patch.yaml on a pull request, and rolls it on a merge, or after the pipeline that runs Packer. See docs/ci.md.
trigger:
  branches: { include: [main] }
  paths: { include: [patch.yaml] }

pr:
  paths: { include: [patch.yaml] }

resources:
  pipelines:
    - pipeline: packer
      source: Build images
      trigger: true

pool:
  vmImage: ubuntu-latest

variables:
  # ROLLSET_COSMOS_ENDPOINT, and as secrets ROLLSET_SEALING_KEY and SLACK_URL.
  - group: rollset
  - name: release
    value: https://github.com/OWNER/rollset/releases/download/v0.2.0
  - ${{ if eq(variables['Build.Reason'], 'PullRequest') }}:
      - { name: command, value: plan patch.yaml }
      # Service connections with workload identity federation. This one can only read.
      - { name: connection, value: rollset-plan }
  - ${{ else }}:
      - { name: command, value: apply patch.yaml --timeout 350m }
      - { name: connection, value: rollset }

jobs:
  - job: rollset
    timeoutInMinutes: 360
    steps:
      - bash: |
          set -euo pipefail
          name=rollset-x86_64-unknown-linux-musl
          curl --fail --silent --show-error --location --remote-name-all "$(release)/$name.tar.gz" "$(release)/$name.sha256"
          sha256sum --check "$name.sha256"
          tar -xzf "$name.tar.gz"
          echo "##vso[task.prependpath]$PWD"
        workingDirectory: $(Agent.TempDirectory)
        displayName: Install rollset

      - task: AzureCLI@2
        displayName: Run rollset
        inputs:
          azureSubscription: ${{ variables.connection }}
          # Without this, the sign-in lapses within the hour.
          keepAzSessionActive: true
          scriptType: bash
          scriptLocation: inlineScript
          inlineScript: |
            rollset $(command) --summary "$AGENT_TEMPDIRECTORY/rollset.md"
            code=$?
            echo "##vso[task.uploadsummary]$AGENT_TEMPDIRECTORY/rollset.md"
            # 4: the run waits for approval, or the time ran out. Running the job again joins it.
            if [ $code = 4 ]; then echo '##vso[task.complete result=SucceededWithIssues]'; else exit $code; fi
        env:
          ROLLSET_SEALING_KEY: $(ROLLSET_SEALING_KEY)
          SLACK_URL: $(SLACK_URL)
        # Notes and errors are other people's text, which must not set the job's variables.
        target:
          settableVariables: none
