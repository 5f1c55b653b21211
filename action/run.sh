#!/usr/bin/env bash
# Runs rollset for the action, and writes the job's summary and the step's outputs. action.yml describes both.
set -euo pipefail

fail() {
  echo "error: $1" >&2
  exit 2
}

work=$(mktemp -d "$RUNNER_TEMP/rollset-run.XXXXXX")

# xargs splits at spaces and honours quotes, and unlike `eval` runs nothing.
xargs printf '%s\0' <<<"$INPUT_ARGS" >"$work/arguments" || fail 'args: a quote is never closed'
arguments=()
while IFS= read -r -d '' argument; do
  arguments+=("$argument")
done <"$work/arguments"

fetch_id_token() {
  # On standard input the header is in no list of processes.
  curl --fail --silent --show-error --retry 3 --max-time 30 --header @- \
    --url "$ACTIONS_ID_TOKEN_REQUEST_URL&audience=api://AzureADTokenExchange" \
    <<<"Authorization: Bearer $ACTIONS_ID_TOKEN_REQUEST_TOKEN" |
    jq --exit-status --join-output .value >"$work/token.new" &&
    mv "$work/token.new" "$work/token"
}

# GitHub's token lasts five minutes and Azure's about an hour, and `az login` renews neither. A roll can take longer, so
# the file is kept fresh, and rollset reads it whenever it needs a token.
if [[ -n $INPUT_CLIENT_ID$INPUT_TENANT_ID ]]; then
  [[ -n $INPUT_CLIENT_ID && -n $INPUT_TENANT_ID ]] || fail 'client-id and tenant-id: give both, or neither'
  [[ -n ${ACTIONS_ID_TOKEN_REQUEST_URL:-} ]] || fail "client-id: the job needs 'permissions: id-token: write'"
  fetch_id_token || fail 'GitHub gave no ID token; run the job again'
  while sleep 120; do fetch_id_token || true; done >/dev/null 2>&1 &
  refresher=$!
  trap 'kill "$refresher"; rm -f "$work/token"' EXIT
  export AZURE_CLIENT_ID=$INPUT_CLIENT_ID AZURE_TENANT_ID=$INPUT_TENANT_ID AZURE_FEDERATED_TOKEN_FILE=$work/token
fi

# Notes and errors are other people's text, which the runner must not take for its own commands.
resume=$(openssl rand -hex 16)
echo "::stop-commands::$resume"
touch "$work/summary.md"
code=0
USER=${GITHUB_ACTOR:-} rollset --json --summary "$work/summary.md" "${arguments[@]}" 2>&1 >"$work/result.json" </dev/null || code=$?
tee -a "$GITHUB_STEP_SUMMARY" <"$work/summary.md"
echo "::$resume::"

# The run that fared worst, as for the exit code. One that is unfinished in an allowed state fares better than any other.
read -r run_id state < <(
  jq --raw-output --arg allowed "succeeded $INPUT_ALLOWED_STATES" '
    def rank:
      if .state == "succeeded" then 0
      elif .state | IN($allowed | splits("[\\s,]+")) then 1
      elif .state | IN("queued", "running", "paused", "awaiting_approval") then 2
      else 3 end;
    [[.] | flatten | .[] | objects | .run | objects] | max_by(rank) // empty | "\(.id) \(.state)"
  ' <"$work/result.json" 2>/dev/null | tr -d '\r'
) || true
printf '%s\n' "run-id=$run_id" "state=$state" "exit-code=$code" "json-file=$work/result.json" >>"$GITHUB_OUTPUT"

if [[ -n $state && " ${INPUT_ALLOWED_STATES//[,[:space:]]/ } " == *" $state "* ]]; then
  exit 0
fi
exit "$code"
