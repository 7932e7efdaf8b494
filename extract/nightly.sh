#!/usr/bin/env bash
# A nightly job: add the new captures to a folder of parts, and name the class of each capture.
#
#   extract/nightly.sh CAPTURES WORK MODEL
#   15 2 * * *  /opt/trafficfsl/extract/nightly.sh /var/captures /var/flows /opt/apps.safetensors
#
# It can be killed and run again at any time. It exits with 1 if a capture was bad, but only
# after it has dealt with the good ones.
set -uo pipefail
captures=$1 work=$2 model=$3
mkdir -p "$work"

trafficfsl extract "$captures" "$work/flows/" --labels none --json >"$work/summary.json"
status=$?
[ -s "$work/summary.json" ] || exit "$status" # no summary: nothing was read at all

trafficfsl predict "$model" "$work/flows/" --by capture -o "$work/verdicts.csv" || exit
exit "$status"
