"""As much of Kaggle's API as its two clients need. Run it in a network namespace of its own.

It reads a scenario from stdin, serves port 80 of loopback while the scenario's commands run, and
prints their outcomes with all that it was sent.
"""

import base64
import fcntl
import hashlib
import io
import json
import os
import shutil
import socket
import struct
import subprocess
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

SIOCSIFFLAGS, IFF_UP = 0x8914, 1

calls, blobs, busy = [], {}, []
dataset = {"version": 0, "polls left": 0}
faults = {}
uploads, kernels = {}, {}


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


def run_kernel(kernel):
    """With its sources mounted as Kaggle does. Returns its working folder and how it ended."""
    home = Path("kaggle-machine", kernel["slug"]).absolute()
    shutil.rmtree(home, ignore_errors=True)
    inputs, working = home / "input", home / "working"
    shutil.copytree(
        scenario["competition"], inputs / "competitions" / kernel["competitionDataSources"][0]
    )
    (mount := inputs / "datasets" / kernel["datasetDataSources"][0]).mkdir(parents=True)
    for name, content in uploads.items():
        (mount / name).write_bytes(content)
    for source in kernel.get("kernelDataSources", []):
        output = kernels[source]["ran"][0]
        shutil.make_archive(inputs / "notebooks" / source / "_output_", "zip", output)
    working.mkdir()
    # The CPU stands in for the GPU that an account with phone verification gets.
    is_verified = not faults.get("unverified")
    device = 'DEVICE = "cpu"' if is_verified else 'DEVICE = "cuda"'
    (home / "script.py").write_text(kernel["text"].replace('DEVICE = "cuda"', device))
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "KAGGLE_INPUT_DIR": str(inputs)}
    env |= {"KAGGLE_KERNEL_RUN_TYPE": "Batch", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    env |= {"HF_ENDPOINT": f"http://localhost/{'hub' if is_verified else 'silent'}"}
    command = [sys.executable, home / "script.py"]
    return working, subprocess.run(command, cwd=working, env=env, capture_output=True, text=True)


def about_kernel(method, kernel):
    """It is running when it is first asked about, unless it is prompt, and has ended after that."""
    if method == "GetKernelSessionStatus":
        if not (kernel.get("asked") or faults.get("prompt")):
            kernel["asked"] = True
            return {"status": "RUNNING"}
        kernel["ran"] = kernel.get("ran") or run_kernel(kernel)
        return {"status": "ERROR" if kernel["ran"][1].returncode else "COMPLETE"}
    if "ran" not in kernel:
        return {"files": [], "log": json.dumps([{"data": "Starting lexical\n"}])}
    working, ended = kernel["ran"]
    files = [file for file in working.rglob("*") if file.is_file()]
    listed = [
        {"fileName": str(f.relative_to(working)), "url": f"http://localhost{f}"} for f in files
    ]
    return {"files": listed, "log": ended.stdout + ended.stderr}


def answer(method, request):
    if method == "IntrospectToken":
        return {"active": True, "username": "ada"}
    if method == "StartBlobUpload":
        return {"token": request["name"], "createUrl": f"http://localhost/{request['name']}"}
    if method in ("CreateDataset", "CreateDatasetVersion"):
        if len(request.get("body", request)["files"]) > 50:
            return {"status": "Error", "error": "more than 50 top-level files"}
        dataset.update({"version": dataset["version"] + 1, "polls left": 2})
        return {"status": "Ok", "error": ""}
    # While a later version is being prepared, the one before still shows as ready.
    shown = dataset["version"] - (dataset["polls left"] > 0)
    if method == "GetDatasetStatus":
        if not dataset["version"]:
            return {"code": 403, "message": "Permission denied"}
        dataset["polls left"] -= 1
        return {"status": "READY" if shown else "BLOBS_RECEIVED"}
    if method == "GetDataset":
        return {"currentVersionNumber": 1 if request["ownerSlug"] == "google" else shown}
    if method in ("GetKernelSessionStatus", "ListKernelSessionOutput"):
        return about_kernel(method, kernels[f"{request['userName']}/{request['kernelSlug']}"])
    if method == "SaveKernel":
        kernels[request["slug"]] = kernel = dict(request)
        if kernel.get("kernelDataSources"):
            run_kernel(kernel)
        early = request["datasetDataSources"] if dataset["polls left"] > 0 else []
        return {"versionNumber": dataset["version"], "invalidDatasetSources": early}
    if method in ("DownloadDataFiles", "DownloadDataset"):
        return zipped(scenario[method])
    return {"code": 404, "message": f"no method {method}"}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        method, request = self.path.split("/")[-1], json.loads(self.body())
        credential = self.headers.get("Authorization", "")
        if credential.startswith("Basic"):
            credential = base64.b64decode(credential.split()[1]).decode()
        calls.append({"method": method, "request": request, "credential": credential})
        if method in busy:  # once
            busy.remove(method)
            return self.reply({"code": 429, "message": "Too many requests"})
        self.reply(faults.get(method) or answer(method, request))

    def do_PUT(self):
        uploads[self.path[1:]] = content = self.body()
        blobs[self.path[1:]] = hashlib.sha256(content).hexdigest()
        self.reply({})

    def do_HEAD(self):
        if self.path.startswith("/hub"):
            self.send_error(404)

    def do_GET(self):
        if self.path.startswith("/hub"):  # it has no models
            return self.send_error(404)
        self.reply(Path(self.path).read_bytes())

    def body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def reply(self, content):
        is_json = isinstance(content, dict)
        self.send_response(content.get("code", 200) if is_json else 200)
        content = json.dumps(content).encode() if is_json else content
        self.send_header("Content-Type", "application/json" if is_json else "application/zip")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


if __name__ == "__main__":
    fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH14x", b"lo", IFF_UP))
    scenario, outcomes = json.load(sys.stdin), []
    server = ThreadingHTTPServer(("127.0.0.1", 80), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    for step in scenario["steps"]:
        calls, faults = [], step.get("faults", {})
        busy = faults.pop("busy", [])
        done = subprocess.run(step["command"], env=step["env"], capture_output=True, text=True)
        outcomes.append({"code": done.returncode, "log": done.stdout + done.stderr, "calls": calls})
    print(json.dumps({"outcomes": outcomes, "blobs": blobs}))
