#!/bin/sh
# Grafts a backbone into a detector, proves the graft, and trains. Stop it at any moment and run it
# again: the graft is made anew only if an input changed, and training goes on from its last save.
set -eu
if [ $# -lt 4 ]; then
  echo "usage: $0 CONFIG DETECTOR BACKBONE OUTPUT_DIR [ckpt-train options]" >&2
  exit 2
fi
config=$1 detector=$2 backbone=$3 out=$4
shift 4
mkdir -p "$out"

ckpt-merge --update "$detector" "$backbone" -o "$out/init.pth"
ckpt-verify --strict "$out/init.pth" --base "$detector" --donor "$backbone"
exec ckpt-train -c "$config" -t "$out/init.pth" --output-dir "$out" "$@"
