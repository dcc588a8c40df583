"""The choice of device and the need of memory. Every GPU here is simulated."""

import json
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

import kmem
from kmem.backends import memory
from kmem.backends.machine import Machine
from kmem.engine import decoding, devices, training
from kmem.params import Params
from kmem.run import preflight
from kmem.support.errors import KmemError

SIZES = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads")
SHAPES = {
    "smol": dict(zip(SIZES, (30, 576, 1536, 9, 3)), model_type="llama", vocab_size=49152, tie_word_embeddings=True),
    "llama": dict(zip(SIZES, (28, 3072, 8192, 24, 8)), model_type="llama", vocab_size=128256, tie_word_embeddings=True),
    "mistral": dict(zip(SIZES, (32, 4096, 14336, 32, 8)), model_type="mistral", vocab_size=32000),
}
BUILDS = ["sm_75", "sm_80", "sm_90", "sm_100", "compute_100"]


@pytest.fixture
def models(tmp_path):
    """Folders that hold only a config."""
    for name, shape in SHAPES.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text(json.dumps(shape))
    return {name: str(tmp_path / name) for name in SHAPES}


@pytest.fixture
def card(monkeypatch):
    def install(capability, gigabytes, builds=BUILDS, taken=0):
        answers = {
            "is_available": True,
            "get_device_capability": capability,
            "get_device_name": "Card",
            "get_arch_list": builds,
            "get_device_properties": SimpleNamespace(total_memory=int(gigabytes * 1e9)),
            "is_bf16_supported": capability >= (8, 0),
            "mem_get_info": (int(gigabytes * 1e9 - taken), int(gigabytes * 1e9)),
            "memory_reserved": taken,
            "memory_allocated": taken,
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, lambda *args, answer=answer, **options: answer)

    return install


@pytest.mark.parametrize(
    ("capability", "gigabytes", "builds", "device", "said"),
    [
        ((8, 6), 8, BUILDS, "cuda", "in bfloat16"),
        ((7, 5), 15, BUILDS, "cuda", "in float32"),
        ((12, 0), 16, BUILDS, "cuda", "in bfloat16"),
        ((12, 0), 16, BUILDS[:-1], "cpu", "is sm_120"),
        ((6, 1), 11, BUILDS, "cpu", "is sm_61, and this PyTorch was built for sm_75"),
        ((7, 0), 32, BUILDS, "cpu", "is sm_70"),
        ((7, 5), 4.3, BUILDS, "cpu", "the GPU has 4.3"),
        ((8, 6), 6.4, BUILDS, "cpu", "the GPU has 6.4"),
    ],
)
def test_auto_takes_what_works_and_says_why(card, models, capsys, capability, gigabytes, builds, device, said):
    card(capability, gigabytes, builds)
    machine = Machine.from_params(Params(lm1=models["smol"]))
    assert machine.device == device and said in machine.choice()
    assert device == "cuda" or machine.precision == devices.cpu_precision()
    assert capsys.readouterr().out == ""


def test_a_card_that_does_not_start_is_passed_over(card, models, monkeypatch):
    def broken():
        raise RuntimeError("CUDA driver initialization failed")

    card((8, 0), 80)
    monkeypatch.setattr(torch.cuda, "get_device_capability", broken)
    machine = Machine.from_params(Params(lm1=models["smol"]))
    assert machine.device == "cpu" and "driver initialization failed" in machine.choice()


def test_the_choice_does_not_depend_on_what_is_free(card, models):
    card((8, 6), 12, taken=11e9)
    assert Machine.from_params(Params(lm1=models["smol"])).device == "cuda"


def test_a_named_device_is_refused_and_never_replaced(card, models, monkeypatch):
    p = Params(lm1=models["smol"], device="cuda")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(KmemError, match="no such device"):
        Machine.from_params(p)
    card((6, 1), 11)
    with pytest.raises(KmemError, match="device is cuda, but the Card is sm_61"):
        Machine.from_params(p)
    card((8, 6), 4)
    with pytest.raises(KmemError, match=r"needs about .* the GPU has 4\.0"):
        preflight.check_fit(p, Machine.from_params(p))


@pytest.mark.parametrize("name", SHAPES)
def test_weights_are_counted_as_transformers_builds_them(models, name):
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(models[name]))
    assert memory.Shape.of(models[name]).weights == pytest.approx(model.num_parameters(), rel=1e-3)


def test_the_papers_training_is_estimated_above_its_measured_peak(models):
    assert memory.TRAINING_TOKENS == training.TOKENS
    [need] = memory.needs(Params(lm1=models["llama"], lora_rank=128), "cuda", "bfloat16").values()
    assert 24.4e9 < need < 32e9  # the peak is from docs/speed.md


def test_a_7b_judge_and_its_cache_fit_24_gb_but_not_16(card, models, monkeypatch):
    p = Params(lm1=models["smol"], judge=models["mistral"])
    card((8, 9), 16)
    assert "judge" in Machine.from_params(p).passed_over
    taken = int(14.5e9 + memory.BESIDE_ON_CUDA)
    card((8, 9), 23.6, taken=taken)
    assert Machine.from_params(p).device == "cuda"

    config = AutoConfig.from_pretrained(models["mistral"])
    judge = SimpleNamespace(config=config, dtype=torch.bfloat16, device=torch.device("cuda"))
    monkeypatch.setattr(torch, "zeros", lambda shape, dtype, device: torch.empty(shape, dtype=dtype, device="meta"))
    rows = decoding._Rows(judge, wanted=1000, length=2000)
    assert rows.room >= 8 and taken + 2 * rows.cache.nbytes <= 23.6e9


def test_load_chooses_as_the_run_did(small, card, models, tmp_path):
    kmem.fit("sample", profile="smoke", device="cpu", judge=models["mistral"]).save(tmp_path / "model")
    card((8, 9), 16)
    machine = kmem.load(tmp_path / "model").lm1.machine
    assert machine.device == "cpu" and "judge" in machine.passed_over
