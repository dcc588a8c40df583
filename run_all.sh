#!/usr/bin/env bash
# Regenerates every table and figure: about half an hour on two cores, with 8 GB of memory.
#   ./run_all.sh [PROFILE | FILE.yaml ...] [-p NAME VALUE ...]     see `kmem run --help`
#   ./run_all.sh --test [PYTEST OPTIONS]
#   ./run_all.sh --publish                                         regenerates results/, in three to four hours
# Uses the active Python if kmem is installed there. Otherwise it sets up .venv: see docs/installing.md.
set -e
here=$(cd "$(dirname "$0")" && pwd)

fail() {
  echo "$*" >&2
  exit 1
}

# Stops where the pinned packages have no wheels.
check_platform() {
  case $(uname -sm) in
    "Linux x86_64" | "Linux aarch64")
      getconf GNU_LIBC_VERSION 2>/dev/null | awk -F. '$2 >= 28 { ok = 1 } END { exit !ok }' ||
        fail "PyTorch needs glibc 2.28 or newer. Use a newer Linux, or a container such as python:3.11." ;;
    "Darwin arm64")
      [ "$(sw_vers -productVersion | cut -d. -f1)" -ge 14 ] ||
        fail "PyTorch needs macOS 14 or newer. Update macOS, or use a Linux container such as python:3.11." ;;
    "Darwin x86_64")
      fail "PyTorch is no longer built for Intel Macs. Use a Linux container such as python:3.11." \
        "On Apple silicon, open a terminal that does not run under Rosetta." ;;
    MINGW* | MSYS* | CYGWIN*)
      fail "On Windows, run this script under WSL, or install with pip as docs/installing.md shows." ;;
    *)
      fail "PyTorch is not built for $(uname -sm). Use Linux on x86-64 or arm64, or a Mac with Apple silicon." ;;
  esac
}

find_python() {
  suitable='
import platform, sys
assert (3, 11) <= sys.version_info < (3, 15) and sys.maxsize > 2**32
assert (platform.system(), platform.machine()) != ("Darwin", "x86_64")'
  for name in python3.11 python3.12 python3.13 python3.14 python3; do
    if "$name" -I -c "$suitable" 2>/dev/null; then
      echo "$name"
      return
    fi
  done
  fail "kmem needs a 64-bit Python 3.11 to 3.14 (on a Mac, one built for Apple silicon). Put one on PATH."
}

# The build of PyTorch for the driver and the newest card. The limits belong to the pinned release.
torch_build() {
  nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null |
    LC_ALL=C awk -F, -v machine="$(uname -m)" '
      $2 + 0 > card { driver = $1 + 0; card = $2 + 0 }
      END {
        if (machine == "aarch64" && card < 8) print "cpu"
        else if (driver >= 580 && card >= 7.5) print "cu130"
        else if (driver >= 525 && card >= 5 && card < 10) print "cu126"
        else print "cpu"
      }'
}

pip_install() {
  (cd "$here" && "$python" -m pip install --quiet "$@")
}

# Whether pip, given these options, finds the build. An index that is out of reach is soon given up.
finds_build() {
  "$python" -m pip index versions torch --retries 1 --timeout 10 "$@" 2>/dev/null | grep -qF "$version+$build"
}

# torch alone, so that everything it needs then comes from the usual index, at the pinned versions.
install_torch() {
  version=$(sed -n 's/^torch==\([0-9.]*\).*/\1/p' "$here/constraints.txt")
  installed=$("$python" -I -c 'from importlib.metadata import version; print(version("torch"))' 2>/dev/null || true)
  if [ -z "${KMEM_TORCH-}" ] && [ "${installed%+*}" = "$version" ]; then return; fi

  build=${KMEM_TORCH:-$(torch_build)}
  index=${KMEM_TORCH_INDEX:-https://download.pytorch.org/whl}
  index=${index%/}/$build
  echo "Installing the $build build of PyTorch $version. KMEM_TORCH=cpu, cu126 or cu130 chooses another."
  if [ -z "${KMEM_TORCH-}" ] && [ "$build" = cpu ] && command -v nvidia-smi >/dev/null; then
    echo "No build suits the card and driver that nvidia-smi reports. docs/installing.md lists those that do."
  fi
  if [ "$build" = cu130 ]; then
    pip_install --no-deps "torch===$version"  # PyPI's own build, whose version has no suffix
  elif finds_build; then
    pip_install --no-deps "torch==$version+$build"
  elif finds_build --index-url "$index"; then
    pip_install --no-deps "torch==$version+$build" --index-url "$index"
  elif [ -n "${KMEM_TORCH-}" ]; then
    fail "pip cannot find that build. Check KMEM_TORCH, or set KMEM_TORCH_INDEX to a mirror of PyTorch's index."
  else
    echo "PyTorch's index is out of reach, so PyPI's build is used: it brings 3 GB of CUDA libraries, and" \
      "will run on the CPU here. To avoid that, press Ctrl-C and set KMEM_TORCH_INDEX to a mirror."
  fi
}

# Installs $1, which is "." or ".[test]". Every step is safe to repeat.
set_up() {
  check_platform
  base=""
  if ! "$python" -m pip --version >/dev/null 2>&1; then base=$(find_python); fi

  trap 'echo "The set-up did not finish. Run the same command again to resume it." >&2' EXIT
  trap 'exit 130' HUP INT TERM
  echo "Installing kmem for $python. This takes a few minutes, once."
  if [ -n "$base" ]; then
    "$base" -m venv "$here/.venv"
    python="$here/.venv/bin/python"
  fi
  if [ "$(uname -s)" = Linux ]; then install_torch; fi
  pip_install --constraint constraints.txt --editable "$1"
  trap - EXIT HUP INT TERM
}

# -I keeps the current folder off the path: a checkout is not an installation.
python=python3
if ! "$python" -I -c 'from importlib.metadata import version; version("kmem")' 2>/dev/null; then
  python="$here/.venv/bin/python"
  stamp="$here/.venv/installed"
  wanted="$(cat "$here/pyproject.toml" "$here/constraints.txt" | cksum) ${KMEM_TORCH-}"
  if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
    rm -f "$stamp"
    set_up .
    echo "$wanted" >"$stamp"
  fi
fi

if [ "${1-}" = --test ]; then
  shift
  cd "$here"
  "$python" -c 'import anki, gguf, hypothesis, playwright, pytest' 2>/dev/null || set_up ".[test]"
  exec "$python" -m pytest "$@"
fi
if [ "${1-}" = --publish ]; then
  shift
  cd "$here"
  KMEM_PROJECT="$here" exec "$python" -m publish "$@"
fi
KMEM_PROJECT="$here" exec "$python" -P -m kmem run "$@"
