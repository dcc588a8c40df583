"""Finding pretrained models: pinned revisions, downloaded once and then used without a network."""

import json
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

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
TOKENIZERS = ["tokenizer.json", "vocab.*", "*.model"]


def locate(name: str, also: tuple[str, ...] = ()) -> Pretrained:
    """The model in a folder, or on the Hugging Face Hub as `name` or `name@revision`. `also`: more files."""
    path = Path(name).expanduser()
    if path.is_dir():
        files = sorted((f.name, f.stat().st_size, f.stat().st_mtime) for f in path.iterdir() if f.is_file())
        return Pretrained(name, store.digest(files), str(path.absolute()))
    path = Path(_snapshot(name, (*FILES, *also)))
    return Pretrained(name.partition("@")[0], path.name, str(path))


def _json(name: str, file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except FileNotFoundError:
        raise KmemError(f"{name} has no {file.name}, so it is not a transformers model.") from None
    except (OSError, ValueError, TypeError) as error:
        raise KmemError(f"{name}'s {file.name} cannot be read: {error}") from None


def config(name: str) -> dict[str, Any]:
    """A model's config.json, fetched without its weights."""
    path = Path(name).expanduser()
    if not path.is_dir():
        path = Path(_snapshot(name, ("config.json",)))
    return _json(name, path / "config.json")


def check(name: str) -> None:
    """Download a model, and see that its config, its tokenizer and all its weights are there."""
    config(name)
    folder = Path(locate(name).folder)
    if not any(any(folder.glob(pattern)) for pattern in TOKENIZERS):  # transformers would make an empty one
        raise KmemError(f"{name} has no tokenizer in {folder}.")
    if any(folder.glob("pytorch_model*.bin")):  # the user's own, since kmem downloads none
        return
    index = folder / "model.safetensors.index.json"
    shards = ["model.safetensors"]
    if index.is_file() and not (folder / shards[0]).is_file():
        shards = sorted(set(_json(name, index).get("weight_map", {}).values()))
    for shard in shards:
        try:
            safe_open(folder / shard, "numpy")
        except FileNotFoundError:
            raise KmemError(
                f"{name} has no {shard} in {folder}. Either its download is unfinished and the Hub is out of reach, "
                "or it has no safetensors, which are the only weights that kmem downloads."
            ) from None
        except (OSError, SafetensorError) as error:
            raise KmemError(f"{folder / shard} is damaged ({error}). Download {name} again.") from None


@cache
def _snapshot(name: str, files: tuple[str, ...]) -> str:
    from huggingface_hub import get_cached_repo_tree, snapshot_download
    from huggingface_hub.errors import CachedRepoTreeNotFoundError, GatedRepoError, LocalEntryNotFoundError

    repo, _, named = name.partition("@")
    revision = named or REVISIONS.get(repo)
    wanted: dict = {"revision": revision, "allow_patterns": [*files], "ignore_patterns": "*/*"}
    try:
        with suppress(CachedRepoTreeNotFoundError, LocalEntryNotFoundError):
            get_cached_repo_tree(repo, revision=revision)  # with no list of its files, any part passes for the whole
            return snapshot_download(repo, local_files_only=True, **wanted)
        return snapshot_download(repo, **wanted)
    except GatedRepoError:
        raise KmemError(
            f"{repo} is gated. Accept its licence at https://huggingface.co/{repo}, then run `hf auth login`."
        ) from None
    except Exception as error:  # the client's errors, its HTTP library's and Xet's have no other class in common
        raise KmemError(
            f"{name} is not a folder here, and could not be downloaded from the Hub. {cause(error)}"
        ) from error


def cause(error: BaseException) -> str:
    """The Hub's own answer, or else the error that began it all, on one line."""
    from huggingface_hub.errors import HfHubHTTPError

    while error.__cause__ and not isinstance(error, HfHubHTTPError):
        error = error.__cause__
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
