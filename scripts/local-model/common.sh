# shellcheck shell=bash
# Where the local model and its server are kept.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/haltable-model
export model=$cache/smollm2-360m-instruct-q8_0.gguf
server=$(command -v llama-server) || server=$cache/llama/bin/llama-server
export server

say() { echo "local model: $*" >&2; }
die() { say "$@"; exit 1; }
