#!/usr/bin/env bash
# Regenerates every table and figure: about half an hour on two cores, with 8 GB of memory.
#   ./run_all.sh [PROFILE | FILE.yaml ...] [-p NAME VALUE ...]     see `kmem run --help`
#   ./run_all.sh --test [PYTEST OPTIONS]
#   ./run_all.sh --publish                                         regenerates results/, in three to four hours
# Uses the active Python if kmem is installed there. Otherwise it sets up .venv, with pinned versions.
set -e
here=$(cd "$(dirname "$0")" && pwd)
extra=""
if [ "${1-}" = --test ]; then extra="[test]"; fi

# -I keeps the current folder off the path: a checkout is not an installation.
python=python3
if ! "$python" -I -c 'from importlib.metadata import version; version("kmem")' 2>/dev/null; then
  python="$here/.venv/bin/python"
  if [ ! -x "$here/.venv/bin/pip" ]; then
    for base in python3.11 python3.12 python3.13 python3 none; do
      if "$base" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then break; fi
    done
    if [ "$base" = none ]; then echo "kmem needs Python 3.11 or newer." >&2; exit 1; fi
    "$base" -m venv "$here/.venv"
  fi
  stamp="$here/.venv/installed-$(cat "$here/pyproject.toml" "$here/constraints.txt" | cksum | cut -d' ' -f1)"
  if [ ! -e "$stamp" ]; then
    echo "Setting up $here/.venv. This takes a few minutes, once."
    (cd "$here" && "$python" -m pip install --quiet --constraint constraints.txt --editable .)
    touch "$stamp"
  fi
fi

if [ -n "$extra" ]; then
  shift
  cd "$here"
  "$python" -c 'import anki, gguf, hypothesis, playwright, pytest' 2>/dev/null ||
    "$python" -m pip install --quiet --constraint constraints.txt --editable ".$extra"
  exec "$python" -m pytest "$@"
fi
if [ "${1-}" = --publish ]; then
  shift
  cd "$here"
  KMEM_PROJECT="$here" exec "$python" -m publish "$@"
fi
KMEM_PROJECT="$here" exec "$python" -P -m kmem run "$@"
