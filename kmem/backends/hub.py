"""Finding pretrained models: pinned revisions, downloaded once and then used without a network."""

from contextlib import suppress
from functools import cache
from pathlib import Path

from kmem.engine.loading import Pretrained
from kmem.support import store
from kmem.support.errors import KmemError

REVISIONS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": "12fd25f77366fa6b3b4b768ec3050bf629380bac",
    "unitary/toxic-bert": "4d6c22e74ba2fdd26bc4f7238f50766b045a0d94",
    "FacebookAI/roberta-large": "722cf37b1afa9454edce342e7895e588b6ff1d59",
    "distilbert/distilroberta-base": "fb53ab8802853c8e4fbdbcd0529f21fc6f459b2b",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "MoritzLaurer/deberta-v3-base-zeroshot-v2.0": "8e7e5af5983a0ddb1a5b45a38b129ab69e2258e8",
    "cross-encoder/nli-deberta-v3-xsmall": "a150876415327c80daeff35ca6f68f5ed8cf5c24",
}
FILES = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja"]  # no code and no pickles


def locate(name: str, also: tuple[str, ...] = ()) -> Pretrained:
    """The model in a folder, or on the Hugging Face Hub as `name` or `name@revision`. `also`: more files."""
    path = Path(name).expanduser()
    if path.is_dir():
        files = sorted((f.name, f.stat().st_size, f.stat().st_mtime) for f in path.iterdir() if f.is_file())
        return Pretrained(name, store.digest(files), str(path.absolute()))
    path = Path(_snapshot(name, (*FILES, *also)))
    return Pretrained(name.partition("@")[0], path.name, str(path))


def config(name: str) -> Path:
    """A model's config.json. Fetching it shows, without the weights, that the model can be had."""
    path = Path(name).expanduser()
    file = (path if path.is_dir() else Path(_snapshot(name, ("config.json",)))) / "config.json"
    if not file.is_file():
        raise KmemError(f"{name} has no config.json, so it is not a transformers model.")
    return file


@cache
def _snapshot(name: str, files: tuple[str, ...]) -> str:
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import GatedRepoError, LocalEntryNotFoundError

    repo, _, revision = name.partition("@")
    wanted: dict = {"revision": revision or REVISIONS.get(repo), "allow_patterns": [*files], "ignore_patterns": "*/*"}
    try:
        with suppress(LocalEntryNotFoundError):
            return snapshot_download(repo, local_files_only=True, **wanted)
        return snapshot_download(repo, **wanted)
    except GatedRepoError:
        raise KmemError(
            f"{repo} is gated. Accept its licence at https://huggingface.co/{repo}, then run `hf auth login`."
        ) from None
    except (OSError, ValueError) as error:
        raise KmemError(f"{name} is not a folder here, and could not be downloaded from the Hub.") from error
