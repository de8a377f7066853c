"""What is timed. A run is a list of commands, timed together, in the folder of the inputs."""

import shlex
import sys
from dataclasses import dataclass, field
from pathlib import Path

Run = list[str]
PYTHON = shlex.quote(sys.executable)
PEERS = shlex.quote(str(Path(__file__).resolve().with_name("peers.py")))
SFT = shlex.quote(str(Path(sys.executable).with_name("sft")))


@dataclass
class Job:
    name: str
    inputs: list[str]
    ours: Run
    # Of a peer's several ways, the fastest counts.
    peers: dict[str, list[Run]]
    target: str = ""
    prepare: Run = field(default_factory=list)
    status: int = 0
    writes: bool = False
    # A peer that takes minutes is timed once.
    has_slow_peer: bool = False


def python(*calls: str) -> list[Run]:
    """Each call with and without mmap."""
    split = [call.partition(" ") for call in calls]
    return [
        [f"{PYTHON} {PEERS} {job} {mode} {arguments}" for job, _, arguments in split]
        for mode in ("read", "mmap")
    ]


def script(code: str) -> list[Run]:
    return [[f"{PYTHON} -c {shlex.quote(code)}"]]


def ztensor_ls(path: str) -> list[Run]:
    loop = "for name in source: print(name, source[name].dtype, source[name].shape)"
    return script(f"import ztensor\nsource = ztensor.open({path!r})\n{loop}")


def ztensor_hash(path: str) -> list[Run]:
    loop = f"for tensor in ztensor.open({path!r}).values(): state.update(memoryview(tensor))"
    return script(f"import xxhash, ztensor\nstate = xxhash.xxh3_128()\n{loop}")


def listing(name: str, path: str, target: str) -> Job:
    peers = {"ztensor": ztensor_ls(path)}
    if path.endswith(".pth"):
        peers["Python"] = python(f"ls {path}")
    else:
        peers["sft-cli"] = [[f"{SFT} tree {path}"], [f"{SFT} info {path}"]]
    return Job(name, [path], [f"ckpt-ls {path}"], peers, target)


def hashing(name: str, path: str) -> Job:
    peers = {"xxhsum": [[f"xxhsum -H2 {path}"]], "Python": python(f"digest {path}")}
    return Job(name, [path], [f"ckpt-hash {path}"], peers)


def diffing(name: str, a: str, b: str, target: str = "", status: int = 1) -> Job:
    peers = {"Python": python(f"diff {a} {b}")}
    return Job(name, [a, b], [f"ckpt-diff {a} {b}"], peers, target, status=status)


def writing(name: str, path: str, ours: str, peers: dict[str, list[Run]], target: str) -> Job:
    return Job(name, path.split(), [ours], peers, target, writes=True)


def sft(arguments: str) -> dict[str, list[Run]]:
    return {"sft-cli": [[f"{SFT} {arguments}"]]}


def blending(method: str, theirs: str, options: str = "", **settings: float) -> Job:
    models = ["llama-0", "llama-1", "llama-2"][: 2 if method == "slerp" else 3]
    config: dict[str, object] = {"merge_method": theirs, "parameters": {"weight": 1} | settings}
    if method != "average":
        config["base_model"] = models[0]
    config["models"] = [{"model": model} for model in models]
    imports = "from mergekit.merge import MergeConfiguration, MergeOptions, run_merge"
    lean = "MergeOptions(copy_tokenizer=False, write_model_card=False)"
    run = f"run_merge(MergeConfiguration(**{config!r}), 'out', {lean})"
    return Job(
        f"blend: {method}, {len(models)} x 1 GB bfloat16",
        models,
        [f"ckpt-merge --method {method} {options} {' '.join(models)} -o out.safetensors"],
        {"mergekit": script(f"{imports}\n{run}")},
        "4x mergekit",
        writes=True,
        has_slow_peer=True,
    )


def folding(rank: int) -> Job:
    inputs = f"llama-0 lora-{rank}"
    return writing(
        f"blend: lora of rank {rank}, 1 GB bfloat16",
        inputs,
        f"ckpt-merge --method lora {inputs} -o out.safetensors",
        {"PEFT": python(f"fold {inputs} out")[:1]},
        "4x PEFT",
    )


SOUP = "large.pth large-later.pth large-other.pth"
CP = {"cp": [["cp large.pth out.pth"]]}
SMALL = "small.pth small-donor.pth backbone.dinov3. out.pth"
LARGE = "large.pth large-donor.pth backbone."

JOBS = [
    Job(
        "graft and verify, 40 MB",
        ["small.pth", "small-donor.pth"],
        [
            "ckpt-merge small.pth small-donor.pth -o out.pth",
            "ckpt-verify --strict out.pth --base small.pth --donor small-donor.pth",
        ],
        {"Python": python(f"graft {SMALL}", f"verify {SMALL}")},
        "60x Python",
        writes=True,
    ),
    writing(
        "graft, 2 GB",
        "large.pth large-donor.pth",
        "ckpt-merge large.pth large-donor.pth -o out.pth",
        {"Python": python(f"graft {LARGE} out.pth")} | CP,
        "6x Python, 1x cp",
    ),
    Job(
        "verify a graft, 2 GB",
        ["large.pth", "large-donor.pth"],
        ["ckpt-verify --strict grafted.pth --base large.pth --donor large-donor.pth"],
        {"Python": python(f"verify {LARGE} grafted.pth")},
        "6x Python",
        prepare=["ckpt-merge large.pth large-donor.pth -o grafted.pth --update -f"],
    ),
    writing(
        "blend: average, 3 x 2 GB",
        SOUP,
        f"ckpt-merge --method average {SOUP} -o out.pth",
        {"Python": python(f"average {SOUP} out.pth")} | CP,
        "6x Python",
    ),
    blending("average", "linear"),
    blending("slerp", "slerp", t=0.5),
    blending("task", "task_arithmetic"),
    blending("ties", "ties", "--density 0.2", density=0.2),
    blending("dare", "dare_linear", "--density 0.5", density=0.5),
    folding(16),
    folding(128),
    diffing("diff, 2 GB float32", "large.pth", "large-later.pth", "7x Python"),
    diffing("diff, 2 GB bfloat16", "bf16.pth", "bf16-later.pth", "7x Python"),
    Job(
        "diff, 2 GB safetensors",
        ["large.safetensors", "large-later.safetensors"],
        ["ckpt-diff large.safetensors large-later.safetensors"],
        {"sft-cli": [[f"{SFT} diff --delta large.safetensors large-later.safetensors"]]},
        "2x sft-cli",
        status=1,
    ),
    Job(
        "hash, 2 GB",
        ["large.pth"],
        ["ckpt-hash large.pth"],
        {"xxhsum": [["xxhsum -H2 large.pth"]], "ztensor": ztensor_hash("large.pth")},
        "1x xxhsum",
    ),
    listing("list, 2 GB", "large.pth", "200x Python"),
    listing("list, 2 GB safetensors", "large.safetensors", "2x each"),
    listing("list, 100,000 tensors", "many.pth", "30x Python"),
    listing("list, 100,000 in safetensors", "many.safetensors", "2x each"),
    Job(
        "statistics, 2 GB",
        ["large.pth", "large.safetensors"],
        ["ckpt-ls --stats large.safetensors"],
        {"Python": python("stats large.pth"), "sft-cli": [[f"{SFT} stat large.safetensors"]]},
        "2x each",
    ),
    Job(
        "check for NaN, 2 GB",
        ["large.safetensors"],
        ["ckpt-verify large.safetensors"],
        {"sft-cli": [[f"{SFT} check large.safetensors"]]},
        "2x sft-cli",
    ),
    hashing("hash, 100,000 tensors", "many.pth"),
    diffing("diff, 100,000 tensors", "many.pth", "many.pth", status=0),
    hashing("hash, 2 GB transposed", "transposed.pth"),
    hashing("hash, 2 GB channels_last", "channels-last.pth"),
    diffing("diff, 2 GB across layouts", "channels-last.pth", "channels-first.pth", status=0),
    hashing("hash, one 5 GB tensor", "one.pth"),
    hashing("hash, one 5 GB tensor, transposed", "one-transposed.pth"),
    writing(
        "convert to bfloat16 safetensors, 2 GB",
        "large.pth",
        "ckpt-convert large.pth --cast bfloat16 -o out.safetensors",
        {"Python": python("to_bfloat16 large.pth out.safetensors")},
        "6x Python",
    ),
    writing(
        "convert a distributed checkpoint, 2 GB",
        "large.dcp",
        "ckpt-convert large.dcp -o out.pth",
        {"Python": python("consolidate large.dcp out.pth")[:1]},
        "5x Python",
    ),
    writing(
        "convert to shards, 2 GB",
        "large.safetensors",
        "ckpt-convert large.safetensors --shard-size 500MB -o out",
        sft("split large.safetensors --max-size 500MB -o out-{index}.safetensors"),
        "2x sft-cli",
    ),
    writing(
        "edit: rename, 2 GB",
        "large.pth",
        "ckpt-edit large.pth --rename backbone body -o out.pth",
        CP,
        "1x cp",
    ),
    writing(
        "edit: drop, 2 GB",
        "large.pth",
        "ckpt-edit large.pth --drop *.blocks.0.* -o out.pth",
        CP,
        "1x cp",
    ),
    writing(
        "edit: rename in safetensors, 2 GB",
        "large.safetensors",
        "ckpt-edit large.safetensors --rename backbone body -o out.safetensors",
        sft("rename large.safetensors --sub backbone --sub body -o out.safetensors"),
        "2x sft-cli",
    ),
    writing(
        "edit: drop in safetensors, 2 GB",
        "large.safetensors",
        "ckpt-edit large.safetensors --drop backbone.* -o out.safetensors",
        sft("strip large.safetensors --exclude backbone.** -o out.safetensors"),
        "2x sft-cli",
    ),
    writing(
        "edit: cast in safetensors, 2 GB",
        "large.safetensors",
        "ckpt-edit large.safetensors --cast float16 -o out.safetensors",
        sft("cast large.safetensors --dtype fp16 -o out.safetensors"),
        "2x sft-cli",
    ),
]
