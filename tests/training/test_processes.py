"""Real launches on two CPU processes. They talk over this machine's loopback interface."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import hvdm_core
from hvdm_core import load
from hvdm_core.training.tasks import TASKS

# One launch runs many commands, since most of its time goes on imports.
SCRIPT = """
import json, sys
from hvdm_core.training.loop import train
from hvdm_core.training.settings import resolve
from hvdm_core.training.tasks import task_class

for task, data, out, overrides in json.load(open(sys.argv[1])):
    train(task, data, out, resolve(task_class(task).presets, "tiny", None, overrides))
"""


def launch(launcher, *arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = {
        "torchrun": f"torch.distributed.run --nproc-per-node=2 --master-addr=127.0.0.1 --master-port={port}",
        "accelerate": "accelerate.commands.launch --multi_gpu --num_processes=2 "
        f"--main_process_ip=127.0.0.1 --main_process_port={port}",
    }
    root = str(Path(hvdm_core.__file__).parent.parent)
    environment = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": root}
    command = [sys.executable, "-m", *options[launcher].split(), *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-6000:]
    return done.stdout


def match_one_process_and_resume(runs, folder, tasks):
    jobs = []
    for task in tasks:
        for way, changes in {
            "ddp": ["accumulation=2"],
            "fsdp": ["shard=true", "activation_checkpointing=true"],
        }.items():
            for name, steps in (("whole", 4), ("halves", 2), ("halves", 4), *[("handed", 2)] * (way == "fsdp")):
                out = folder / f"{task}-{way}-{name}"
                jobs.append([task, str(runs.footage), str(out), runs.overrides(task, *changes, f"steps={steps}")])
        validated = runs.overrides(task, "shard=true", "steps=1", "validation=0.25")
        jobs.append([task, str(runs.footage), str(folder / f"{task}-validated"), validated])
    (folder / "jobs.json").write_text(json.dumps(jobs))
    (folder / "script.py").write_text(SCRIPT)
    assert launch("torchrun", folder / "script.py", folder / "jobs.json").count("Step 1, validation: ") == len(tasks)
    for task in tasks:
        for way in ("ddp", "fsdp"):
            runs.assert_alike(folder / f"{task}-{way}-whole", runs.plain(task))
            runs.assert_identical(folder / f"{task}-{way}-whole", folder / f"{task}-{way}-halves")
        runs.train(task, folder / f"{task}-fsdp-handed")  # One process finishes what two began.
        runs.assert_alike(folder / f"{task}-fsdp-handed", runs.plain(task))


def test_two_processes_match_one_and_resume(runs, tmp_path):
    match_one_process_and_resume(runs, tmp_path, ["autoencoder"])


@pytest.mark.slow
def test_the_other_tasks_too(runs, tmp_path):
    match_one_process_and_resume(runs, tmp_path, [task for task in TASKS if task != "autoencoder"])


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["torchrun", "accelerate"])
def test_the_documented_commands_continue_a_run_of_one_process(runs, tmp_path, launcher):
    out = shutil.copytree(runs.plain("denoiser"), tmp_path / "run")
    printed = launch(launcher, "-m", "hvdm_core", *runs.command("denoiser", out, "steps=6", "workers=1"))
    assert printed.count("Resuming from step 4") == printed.count("Wrote") == 1
    assert load(out).about["steps"] == 6
