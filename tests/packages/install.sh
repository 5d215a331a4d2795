#!/bin/sh
# Installs the Debian packages that the tests need, or names them where it may not.
set -eu
wanted=$(cat "$(dirname "$0")"/*.txt | sed 's/#.*//' | sort -u)
if ! command -v dpkg-query >/dev/null; then
    echo "Not Debian. Tests are skipped where they lack the programs of:" $wanted
    exit 0
fi
missing=
for package in $wanted; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
        missing="$missing $package"
done
[ -n "$missing" ] || exit 0
if [ "$(id -u)" != 0 ]; then
    echo "Some tests will be skipped. To run them: sudo apt-get install$missing"
    exit 0
fi
export DEBIAN_FRONTEND=noninteractive
apt-get update -qq
apt-get install -qq --yes --no-install-recommends $missing
