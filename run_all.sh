#!/bin/sh
# Every table and figure of the paper, from nothing:
#   ./run_all.sh [PROFILE | FILE.yaml ...] [-p NAME VALUE ...]     see `kmem run --help`
#   ./run_all.sh --test [PYTEST OPTIONS]
#   ./run_all.sh --publish                                         regenerates results/, in three to four hours
# Uses the active Python if it has what is needed. Otherwise install.sh sets up .venv, with pinned versions.
set -e
here=$(cd "$(dirname "$0")" && pwd -P)

needs='from importlib.metadata import version; version("kmem")'
if [ "${1-}" = --test ]; then needs="$needs; import anki, gguf, hypothesis, importlinter, playwright, pytest"; fi

# -I keeps the current folder off the path: a checkout is not an installation.
python=python3
if ! "$python" -I -c "$needs" 2>/dev/null; then
  python="$here/.venv/bin/python"
  wanted=$(cksum "$here/pyproject.toml" "$here/constraints.txt")
  if [ ! -x "$python" ] || [ "$(cat "$here/.venv/installed" 2>/dev/null)" != "$wanted" ]; then
    sh "$here/install.sh"
  fi
  if [ "${1-}" = --test ] && ! "$python" -I -c "$needs" 2>/dev/null; then
    (cd "$here" && "$python" -m pip install --quiet --constraint constraints.txt --editable ".[test]")
  fi
fi

if [ "${1-}" = --test ]; then
  shift
  cd "$here"
  exec "$python" -m pytest "$@"
fi
if [ "${1-}" = --publish ]; then
  shift
  cd "$here"
  KMEM_PROJECT="$here" exec "$python" -m publish "$@"
fi
KMEM_PROJECT="$here" exec "$python" -P -m kmem run "$@"
