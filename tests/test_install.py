"""Installing as a stranger would, into an empty environment. These install what is committed."""

import shutil
import socket
import sys

import pytest
import whole
from whole import ROOT, call

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("way", ["wheel", "git", "conda"])
def test_an_installed_kmem_runs_smoke(tmp_path, tiny_hub, way):
    call(tmp_path, "git", "clone", ROOT, "clone")
    (elsewhere := tmp_path / "else where").mkdir()
    if way == "conda":
        if not shutil.which("micromamba"):
            pytest.skip("needs micromamba")
        call(tmp_path / "clone", "micromamba", "create", "-y", "-p", tmp_path / "env", "-f", "environment.yml")
    else:
        call(tmp_path, sys.executable, "-m", "venv", "env")
        pip, source = tmp_path / "env/bin/pip", f"git+file://{tmp_path / 'clone'}"
        if way == "wheel":
            call(tmp_path, pip, "wheel", "--no-deps", "./clone")
            [source] = tmp_path.glob("kmem-*.whl")
        call(tmp_path, pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", source)
        shutil.rmtree(tmp_path / "clone")
    call(elsewhere, tmp_path / "env/bin/kmem", "run", "smoke", env=tiny_hub)
    whole.assert_complete(elsewhere / "runs/smoke")


def test_with_the_download_unreachable_the_run_goes_on_with_the_sample(tmp_path, tiny_hub):
    """Under `sh`: the script keeps to POSIX, so that macOS's bash 3.2 runs it."""
    (tmp_path / "small.yaml").write_text(
        (ROOT / "params/smoke.yaml").read_text().replace("corpus: sample", "run_dir: out").replace("profile: smoke", "")
    )
    with socket.create_server(("127.0.0.1", 0)) as closed:
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
    offline = {
        "KMEM_DATA_DIR": "",
        "https_proxy": proxy,
        "HTTPS_PROXY": proxy,
        "PATH": f"{sys.prefix}/bin:/usr/bin:/bin",
    }
    said = call(tmp_path, "sh", ROOT / "run_all.sh", "small.yaml", env=tiny_hub | offline)
    assert "Going on with the bundled sample" in said and whole.summary(tmp_path / "out")["corpus"] == "sample"
    whole.assert_complete(tmp_path / "out")
