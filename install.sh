#!/bin/sh
# Sets up .venv with the pinned versions, and the build of PyTorch that suits this machine or the one named:
#   ./install.sh [cpu | cu126 | cu130]
# Every step is safe to repeat. See docs/installing.md.
set -e
here=$(cd "$(dirname "$0")" && pwd -P)
cd "$here"
python="$here/.venv/bin/python"
chosen=${1-}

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
        fail "PyTorch needs macOS 14 or newer. Update macOS, or use a Linux container such as python:3.11."
      [ -z "$chosen" ] || fail "A Mac has only one build of PyTorch. Run ./install.sh with no argument." ;;
    "Darwin x86_64")
      fail "PyTorch is no longer built for Intel Macs. Use a Linux container such as python:3.11." \
        "On Apple silicon, open a terminal that does not run under Rosetta." ;;
    MINGW* | MSYS* | CYGWIN*)
      fail "On Windows, run this script under WSL, or install with pip as docs/installing.md shows." ;;
    *)
      fail "PyTorch is not built for $(uname -sm). Use Linux on x86-64 or arm64, or a Mac with Apple silicon." ;;
  esac
}

make_venv() {
  suitable='
import platform, sys, sysconfig
assert (3, 11) <= sys.version_info < (3, 15)
assert sys.implementation.name == "cpython" and sys.maxsize > 2**32
assert not sysconfig.get_config_var("Py_GIL_DISABLED")
assert (platform.system(), platform.machine()) != ("Darwin", "x86_64")'
  for name in python3.11 python3.12 python3.13 python3.14 python3; do
    if "$name" -I -c "$suitable" 2>/dev/null; then
      "$name" -m venv .venv
      return
    fi
  done
  fail "kmem needs a 64-bit CPython 3.11 to 3.14, not free-threaded, and on a Mac built for Apple silicon." \
    "Put one on PATH."
}

# The build for the driver and the newest card. The limits belong to the pinned release of PyTorch.
suitable_build() {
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

# Whether pip, given these options, finds the build. An index that is out of reach is soon given up.
finds_build() {
  "$python" -m pip index versions torch --retries 1 --timeout 10 "$@" 2>/dev/null | grep -qF "$version+$build"
}

installed_torch() {
  "$python" -I -c 'from importlib.metadata import version; print(version("torch"))' 2>/dev/null || true
}

# torch alone, so that everything it needs then comes from the usual index, at the pinned versions.
install_torch() {
  version=$(sed -n 's/^torch==\([0-9.]*\).*/\1/p' constraints.txt)
  installed=$(installed_torch)
  if [ -z "$chosen" ] && [ "${installed%+*}" = "$version" ]; then return; fi

  build=${chosen:-$(suitable_build)}
  index=${KMEM_TORCH_INDEX:-https://download.pytorch.org/whl}
  index=${index%/}/$build
  echo "Installing the $build build of PyTorch $version. ./install.sh cpu, cu126 or cu130 chooses another."
  if [ -z "$chosen" ] && [ "$build" = cpu ] && command -v nvidia-smi >/dev/null; then
    echo "No build suits the card and driver that nvidia-smi reports. docs/installing.md lists those that do."
  fi
  if [ "$build" = cu130 ]; then
    "$python" -m pip install --quiet --no-deps "torch===$version"  # PyPI's own build, whose version has no suffix
  elif finds_build; then
    "$python" -m pip install --quiet --no-deps "torch==$version+$build"
  elif finds_build --index-url "$index"; then
    "$python" -m pip install --quiet --no-deps "torch==$version+$build" --index-url "$index"
  elif [ -n "$chosen" ]; then
    fail "pip cannot find that build. Check the network, or set KMEM_TORCH_INDEX to a mirror of PyTorch's index."
  else
    echo "pip cannot find that build, so PyPI's is used: it brings 3 GB of CUDA libraries, and will run on" \
      "the CPU here. To avoid that, press Ctrl-C and set KMEM_TORCH_INDEX to a mirror of PyTorch's index."
    "$python" -m pip install --quiet --no-deps "torch===$version"
  fi
}

case $* in
  "" | cpu | cu126 | cu130) ;;
  *) fail "usage: ./install.sh [cpu | cu126 | cu130]" ;;
esac
check_platform
"$python" -m pip --version >/dev/null 2>&1 || make_venv

echo "Setting up $here/.venv. This takes a few minutes. If it stops, run the same command again."
rm -f .venv/installed
torch=torch
if [ "$(uname -s)" = Linux ]; then
  install_torch
  torch="torch===$(installed_torch)"  # or pip, failing to fetch one of its libraries, would swap it for PyPI's
fi
"$python" -m pip install --quiet --constraint constraints.txt --editable . "$torch"
# Only its prompts are read, for the `paper` profile's judge, so its many dependencies are left out.
"$python" -m pip install --quiet --no-deps prometheus-eval==0.1.20
cksum "$here/pyproject.toml" "$here/constraints.txt" >.venv/installed
