"""install.sh and run_all.sh on pretend machines. pip is real, and its indexes are folders of empty packages."""

import os
import shutil
import subprocess
import sys
import tomllib
import zipfile

import pytest
from packaging.requirements import Requirement
from whole import ROOT

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the scripts need a POSIX shell")

PINS = [Requirement(line) for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]
[TORCH] = [str(pin.specifier).removeprefix("==") for pin in PINS if pin.name == "torch"]
PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
BACKEND = """
import shutil

def build_editable(folder, *args, **options):
    shutil.copy("kmem/kmem-1-py3-none-any.whl", folder)
    return "kmem-1-py3-none-any.whl"

build_wheel = build_editable
"""


def publish(index, name, version, requires=(), main=""):
    """Add a wheel to a folder that pip can read as an index."""
    folder = index / name.replace("_", "-")
    folder.mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += [f"Requires-Dist: {other}" for other in requires]
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}/__main__.py", main)
        wheel.writestr(f"{info}/METADATA", "\n".join(metadata))
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")
    links = [f'<a href="{path.name}">{path.name}</a>' for path in folder.glob("*.whl")]
    (folder / "index.html").write_text("\n".join(["<!DOCTYPE html>", *links]))


def program(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


class Machine:
    """Linux with no GPU, until told otherwise. It holds a clone of a kmem that only prints its arguments."""

    def __init__(self, folder):
        self.folder = folder
        self.clone = folder / "my clone"
        self.bin = folder / "bin"
        self.pytorch = folder / "pytorch"
        self.pypi = folder / "pypi"

        self.system("Linux", "x86_64")
        program(self.bin / "getconf", "echo glibc 2.28")
        program(self.bin / "sw_vers", "echo 14.0")
        program(self.bin / "python3", "exit 1")
        (self.bin / "python3.12").symlink_to(os.path.realpath(sys.executable))
        for tool in ["awk", "cat", "cksum", "cut", "dirname", "grep", "rm", "sed", "sh"]:
            (self.bin / tool).symlink_to(shutil.which(tool))

        publish(self.pypi, "prometheus_eval", "0.1.20", requires=["absent"])
        publish(self.pypi, "torch", TORCH, requires=["cuda13"])
        publish(self.pypi, "cuda13", "1")
        publish(self.pypi, "cuda12", "1")
        publish(self.pytorch / "cpu", "torch", f"{TORCH}+cpu")
        publish(self.pytorch / "cu126", "torch", f"{TORCH}+cu126", requires=["cuda12"])
        publish(self.clone, "kmem", "1", requires=["torch"], main="import sys; print(sys.argv[1:])")
        (self.clone / "pyproject.toml").write_text(PYPROJECT)
        (self.clone / "backend.py").write_text(BACKEND)
        for name in ["run_all.sh", "install.sh", "constraints.txt"]:
            shutil.copy(ROOT / name, self.clone)

    def system(self, name, processor):
        program(
            self.bin / "uname", f"case $1 in -s) echo {name};; -m) echo {processor};; *) echo {name} {processor};; esac"
        )

    def cards(self, report):
        program(self.bin / "nvidia-smi", f"echo '{report}'")

    def run(self, script, *arguments, fails=False):
        env = {
            "PATH": str(self.bin),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": self.pypi.as_uri(),
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_NO_CACHE_DIR": "1",
            "KMEM_TORCH_INDEX": self.pytorch.as_uri(),
        }
        done = subprocess.run(
            [self.clone / script, *arguments], cwd=self.folder, env=env, capture_output=True, text=True
        )
        said = done.stdout + done.stderr
        assert bool(done.returncode) == fails, said
        return said

    def installed(self):
        found = {path.stem for path in self.clone.glob(".venv/lib/*/site-packages/*.dist-info")}
        return {name for name in found if name.startswith(("torch", "cuda"))}


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_with_no_gpu_there_is_no_cuda_and_the_second_run_installs_nothing(machine):
    assert machine.run("run_all.sh", "my file.yaml").endswith("['run', 'my file.yaml']\n")
    assert machine.installed() == {f"torch-{TORCH}+cpu"}
    assert machine.run("run_all.sh") == "['run']\n"


def test_a_failed_set_up_resumes_and_a_named_build_outlasts_new_pins(machine):
    machine.cards("580.95.05, 6.1")
    shutil.rmtree(machine.pypi / "cuda12")
    machine.run("run_all.sh", fails=True)
    publish(machine.pypi, "cuda12", "1")
    machine.run("run_all.sh")
    assert machine.installed() == {f"torch-{TORCH}+cu126", "cuda12-1"}

    machine.run("install.sh", "cu130")
    publish(machine.pypi, "cuda13", "2")
    (machine.clone / "constraints.txt").write_text(f"torch=={TORCH}\ncuda13==2\n")
    machine.run("run_all.sh")
    assert machine.installed() == {f"torch-{TORCH}", "cuda12-1", "cuda13-2"}


def test_without_pytorchs_index_pypis_build_is_used_unless_another_was_named(machine):
    shutil.rmtree(machine.pytorch)
    assert "KMEM_TORCH_INDEX" in machine.run("install.sh", "cpu", fails=True)
    assert machine.installed() == set()
    assert "PyPI's is used" in machine.run("run_all.sh")
    assert machine.installed() == {f"torch-{TORCH}", "cuda13-1"}


@pytest.mark.parametrize(
    "processor, report, build",
    [
        ("x86_64", "580.95.05, 7.5", "cu130"),  # T4
        ("x86_64", "590.44.01, 12.0", "cu130"),  # RTX 5090
        ("x86_64", "580.95.05, 7.0", "cu126"),  # V100
        ("x86_64", "535.183.01, 8.0", "cu126"),  # A100, on a driver too old for CUDA 13
        ("x86_64", "570.86.16, 12.0", "cpu"),  # too new a card for CUDA 12.6, too old a driver for 13
        ("x86_64", "515.65.01, 8.6", "cpu"),
        ("x86_64", "470.256.02, 3.7", "cpu"),  # K80
        ("x86_64", "580.95.05, 6.1\n580.95.05, 8.9\n580.95.05, 5.2", "cu130"),
        ("x86_64", "580.95.05, [N/A]", "cpu"),
        ("x86_64", "No devices were found", "cpu"),
        ("aarch64", "580.95.05, 9.0", "cu130"),  # GH200
        ("aarch64", "580.95.05, 7.5", "cpu"),  # T4G
    ],
)
def test_the_build_suits_the_card_and_the_driver(machine, processor, report, build):
    machine.system("Linux", processor)
    machine.cards(report)
    program(machine.clone / ".venv/bin/python", "exit 0")
    said = machine.run("install.sh")
    assert f"Installing the {build} build" in said
    assert ("No build suits" in said) == (build == "cpu")


def test_apple_silicon_takes_pypis_build(machine):
    machine.system("Darwin", "arm64")
    program(machine.clone / ".venv/bin/python", 'echo "$@"')
    said = machine.run("install.sh")
    assert "--editable" in said and "--no-deps torch" not in said
    assert "only one build" in machine.run("install.sh", "cu126", fails=True)


@pytest.mark.parametrize(
    "name, processor, programs, cause",
    [
        ("Darwin", "x86_64", {}, "Intel Macs"),
        ("Darwin", "arm64", {"sw_vers": "echo 13.6.1"}, "macOS 14"),
        ("MINGW64_NT-10.0", "x86_64", {}, "WSL"),
        ("Linux", "armv7l", {}, "not built for Linux armv7l"),
        ("Linux", "x86_64", {"getconf": "echo glibc 2.17"}, "glibc 2.28"),
        ("Linux", "x86_64", {"getconf": "exit 1"}, "glibc 2.28"),  # musl
    ],
)
def test_a_platform_without_wheels_is_refused_at_once(machine, name, processor, programs, cause):
    machine.system(name, processor)
    for tool, body in programs.items():
        program(machine.bin / tool, body)
    [line] = machine.run("run_all.sh", fails=True).splitlines()
    assert cause in line
    assert not (machine.clone / ".venv").exists()


@pytest.mark.parametrize("version", [(3, 10, 13), (3, 15, 0)])
def test_another_python_is_refused_at_once(machine, version):
    (machine.bin / "python3.12").unlink()
    pretend = f"import platform, sys, sysconfig; sys.version_info = {version}"
    program(machine.bin / "python3", f'exec "{os.path.realpath(sys.executable)}" -I -S -c "{pretend}\n$3"')
    assert "3.11 to 3.14" in machine.run("run_all.sh", fails=True)
    assert not (machine.clone / ".venv").exists()


def test_an_unknown_build_is_refused(machine):
    assert machine.run("install.sh", "cuda", fails=True).startswith("usage:")


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13", "3.14"])
def test_every_dependency_has_one_pin_within_its_bounds(python):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    environment = {"python_version": python, "python_full_version": f"{python}.9"}

    def applies(requirement):
        return not requirement.marker or requirement.marker.evaluate(environment)

    needs = map(Requirement, project["dependencies"] + project["optional-dependencies"]["test"])
    for need in filter(applies, needs):
        pins = [str(pin.specifier).removeprefix("==") for pin in PINS if pin.name == need.name.lower() and applies(pin)]
        assert len(pins) == 1 and pins[0] in need.specifier, f"{need}: regenerate constraints.txt"
