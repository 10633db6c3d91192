"""A real ComfyUI server with this pack installed, and a client for its HTTP API."""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest

PACK = Path(__file__).parents[2]
CHECKOUTS = [Path(path).expanduser() for path in os.environ.get("COMFYUI_PATH", "~/comfy/ComfyUI").split(os.pathsep)]
FLAGS = os.environ.get("COMFYUI_FLAGS", "--cpu")
SERVERS = pytest.StashKey[dict]()


class PromptError(Exception):
    """ComfyUI refused a prompt, or one of its nodes raised."""


class Server:
    """Runs in `base`, which holds `input`, `output`, `temp` and `models`. `extra` is named in extra_model_paths."""

    def __init__(self, checkout, base):
        self.checkout, self.base = checkout, base
        self.input, self.output, self.temp = base / "input", base / "output", base / "temp"
        self.models, self.extra, self.log = base / "models", base / "extra", base / "server.log"
        pythons = [checkout / ".venv/bin/python", checkout / ".venv/Scripts/python.exe", Path(sys.executable)]
        self.python = next(python for python in pythons if python.exists())
        for folder in (self.input, self.output, self.extra / "hvdm", base / "custom_nodes"):
            folder.mkdir(parents=True)
        (base / "custom_nodes/ComfyUI-HVDM").symlink_to(PACK)
        (base / "custom_nodes/probe").symlink_to(Path(__file__).parent / "probe")
        (base / "paths.yaml").write_text(json.dumps({"tests": {"base_path": str(self.extra), "hvdm": "hvdm"}}))
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        flags = f"{FLAGS} --listen 127.0.0.1 --disable-api-nodes --disable-auto-launch --preview-method auto"
        command = [self.python, "main.py", *flags.split(), "--port", str(port), "--base-directory", base]
        command += ["--database-url", "sqlite:///:memory:", "--extra-model-paths-config", base / "paths.yaml"]
        command += ["--cache-classic"]  # Newer versions keep old results until memory is short, which hides a leak.
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, cwd=checkout, env=environment, stdout=log, stderr=log)

    def until(self, answer, seconds=900):
        """Poll `answer` until it gives something."""
        deadline = time.monotonic() + seconds
        while not (found := answer()):
            if self.process.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"ComfyUI stopped or hung:\n{self.log.read_text()[-4000:]}")
            time.sleep(0.05)
        return found

    def is_up(self):
        try:
            return self.get("/system_stats")
        except urllib.error.URLError:
            return False

    def stop(self):
        self.process.kill()
        self.process.wait()

    def fetch(self, route, body=None):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + route, data, {"Content-Type": "application/json"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return response.read()

    def get(self, route):
        return json.loads(self.fetch(route))

    def post(self, route, body):
        return json.loads(self.fetch(route, body) or "null")

    def queue(self, graph):
        """Queue `{id: (class_type, inputs)}`, where a link is `[id, output index]`."""
        prompt = {name: {"class_type": kind, "inputs": inputs} for name, (kind, inputs) in graph.items()}
        try:
            return self.post("/prompt", {"prompt": prompt})["prompt_id"]
        except urllib.error.HTTPError as error:
            raise PromptError(error.read().decode()) from None

    def wait(self, prompt_id):
        """What each output node showed, by id."""
        record = self.until(lambda: self.get(f"/history/{prompt_id}"))[prompt_id]
        for event, details in record["status"]["messages"]:
            if event == "execution_interrupted":
                raise PromptError("Interrupted")
            if event == "execution_error":
                raise PromptError(f"{details['exception_message']}\n{''.join(details['traceback'])}")
        return record["outputs"]

    def run(self, graph):
        return self.wait(self.queue(graph))

    def path(self, shown):
        """The file behind a `{filename, subfolder, type}` that a node showed."""
        return self.base / shown["type"] / shown["subfolder"] / shown["filename"]


@pytest.fixture(scope="session", params=CHECKOUTS, ids=lambda checkout: checkout.name)
def comfy(request, tmp_path_factory):
    """One server for each checkout in COMFYUI_PATH, shared by the node tests and the browser tests."""
    checkout, servers = request.param, request.config.stash.setdefault(SERVERS, {})
    if not (checkout / "main.py").is_file():
        pytest.skip(f"No ComfyUI checkout at {checkout}. Set COMFYUI_PATH to test the nodes.")
    if checkout not in servers:
        server = servers[checkout] = Server(checkout, tmp_path_factory.mktemp("comfyui"))
        request.config.add_cleanup(server.stop)
        server.until(server.is_up)
        assert server.get("/object_info/HVDM_Sampler"), f"The pack did not load:\n{server.log.read_text()}"
    return servers[checkout]
