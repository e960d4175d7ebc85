# shellcheck shell=bash
# Which local model is used, and where it and its server are kept.

say() { echo "local model: $*" >&2; }
die() { say "$@"; exit 1; }

size=${HALTABLE_MODEL_SIZE:-360M}
case $size in
    360M) export download='720 MB' space='2 GB' ;;
    1.7B) export download='3.4 GB' space='6 GB' ;;
    *) die "HALTABLE_MODEL_SIZE is $size; set it to 360M or 1.7B" ;;
esac
export repository=HuggingFaceTB/SmolLM2-$size-Instruct

cache=${XDG_CACHE_HOME:-$HOME/.cache}/haltable-model
model=$cache/smollm2-$(tr MB mb <<<"$size")-instruct-q8_0.gguf
export model
server=$(command -v llama-server) || server=$cache/llama/bin/llama-server
export server
