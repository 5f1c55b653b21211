#!/usr/bin/env bash
# Installs a released rollset in the folder $1, once its checksum is right. action.yml describes the inputs.
set -euo pipefail

fail() {
  echo "error: $1" >&2
  exit 2
}

folder=$1
version=${INPUT_VERSION:-$(sed -n 's/^version = "\(.*\)".*/\1/p' "$(dirname "$0")/../Cargo.toml")}
version=${version#v}
[[ $version =~ ^[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.]+)?$ ]] || fail "version: give a release's number, such as 0.2.0"
releases=${INPUT_RELEASES_URL:-$GITHUB_SERVER_URL/${ACTION_REPOSITORY:-$GITHUB_REPOSITORY}/releases/download}

case "$RUNNER_OS $RUNNER_ARCH" in
  'Linux X64') target=x86_64-unknown-linux-musl ;;
  'Linux ARM64') target=aarch64-unknown-linux-musl ;;
  'macOS X64') target=x86_64-apple-darwin ;;
  'macOS ARM64') target=aarch64-apple-darwin ;;
  'Windows X64') target=x86_64-pc-windows-msvc ;;
  *) fail "there is no release for $RUNNER_OS on $RUNNER_ARCH; use another runner, or cargo install" ;;
esac

downloads=$(mktemp -d)
trap 'rm -rf "$downloads"' EXIT

download() {
  local url=${releases%/}/v$version/$1
  curl --fail --silent --show-error --location --retry 3 --output "$downloads/$1" --url "$url" ||
    fail "cannot download $url; see that the release exists, or set version or releases-url"
}

archive=rollset-$target.tar.gz
download "$archive"
wanted=$(tr '[:upper:]' '[:lower:]' <<<"${INPUT_SHA256:-}")
if [[ -z $wanted ]]; then
  download "rollset-$target.sha256"
  wanted=$(grep -F "$archive" "$downloads/rollset-$target.sha256" | cut -c 1-64) || fail "no checksum names $archive"
fi
# Every runner has OpenSSL, and macOS has no sha256sum.
found=$(openssl dgst -sha256 -r <"$downloads/$archive" | cut -c 1-64)
[[ $found == "$wanted" ]] || fail "$archive has the checksum $found, and should have $wanted, so nothing is installed"

mkdir -p "$folder"
# tar would take the drive letter of a Windows path for a host's name.
(cd "$folder" && tar -xzf -) <"$downloads/$archive"
echo "rollset $version is installed; sha256 $found"
