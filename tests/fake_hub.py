"""A stand-in for the Hugging Face hub on the loopback, with one model under every name."""

import base64
import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import huggingface_hub
from huggingface_hub import constants

from phrasematch.model import hub as backbones
from phrasematch.store.hub import shared_folder

ACCOUNT, TOKEN = "ann", "hf_of_the_stand_in"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.commits = {}
        self.refusals = []
        """The status and the headers of the next replies."""
        self.gated = False
        self.private = False
        self.large_files = {}
        """What was uploaded ahead of a commit, by its checksum."""
        self.paths = []
        """Of every request."""

    @property
    def files(self):
        return list(self.commits.values())[-1]

    def publish(self, folder):
        return self.commit({file.name: file.read_bytes() for file in Path(folder).iterdir()})

    def commit(self, files):
        commit = str(len(self.commits)) * 40
        self.commits[commit] = files
        forget_downloads()
        return commit


def forget_downloads():
    """As in a new process."""
    backbones._download.cache_clear()
    shared_folder.cache_clear()


class Handler(BaseHTTPRequestHandler):
    @property
    def is_logged_in(self):
        return self.headers.get("Authorization") == f"Bearer {TOKEN}"

    def do_GET(self):
        hub, parts = self.server, unquote(self.path.partition("?")[0]).strip("/").split("/")
        hub.paths.append(self.path)
        if parts == ["api", "whoami-v2"]:
            return self.answer({"name": ACCOUNT}) if self.is_logged_in else self.reply(401, {})
        if "resolve" not in parts and parts[:2] != ["api", "models"]:
            return self.reply(404, {})
        if hub.refusals:
            return self.reply(*hub.refusals.pop(0))
        if not hub.commits or (hub.private and not self.is_logged_in):
            return self.reply(401, {"X-Error-Code": "RepoNotFound"})
        commit = next((part for part in parts if len(part) == 40), list(hub.commits)[-1])
        if commit not in hub.commits:
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        files = hub.commits[commit]
        tags = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
        if "resolve" in parts and hub.gated:
            return self.reply(401, {"X-Error-Code": "GatedRepo"})
        if "resolve" in parts:
            name = "/".join(parts[4:])
            return self.reply(200, {"X-Repo-Commit": commit, "ETag": tags[name]}, files[name])
        if "tree" in parts:
            return self.answer(
                [
                    {"type": "file", "path": name, "size": len(files[name]), "oid": tags[name]}
                    for name in files
                ]
            )
        siblings = [{"rfilename": name} for name in files]
        repo = "/".join(parts[2:4])
        return self.answer(
            {"id": repo, "sha": commit, "siblings": siblings, "private": hub.private}
        )

    def do_POST(self):
        hub, body = self.server, self.body()
        if not self.is_logged_in:
            return self.reply(401, {})
        if self.path == "/api/validate-yaml":
            return self.answer({})
        if self.path == "/api/repos/create":
            return self.create(json.loads(body))
        if "/preupload/" in self.path:
            paths = [file["path"] for file in json.loads(body)["files"]]
            return self.answer({"files": [upload_mode(path) for path in paths]})
        if self.path.endswith("/info/lfs/objects/batch"):
            objects = json.loads(body)["objects"]
            for file in objects:
                file["actions"] = {"upload": {"href": f"{hub.address}/large/{file['oid']}"}}
            return self.answer({"objects": objects})
        if "/commit/" in self.path:
            return self.commit(list(map(json.loads, body.splitlines())))
        return self.reply(404, {})

    def do_PUT(self):
        self.server.large_files[self.path.rpartition("/")[2]] = self.body()
        self.reply(200, {})

    def create(self, request):
        hub = self.server
        if request["organization"] != ACCOUNT:
            return self.reply(403, {})
        if not hub.commits:
            hub.private = request.get("private") or request.get("visibility") == "private"
            hub.commit({".gitattributes": b"*.safetensors filter=lfs\n"})
        return self.answer({"url": f"{hub.address}/{ACCOUNT}/{request['name']}"})

    def commit(self, operations):
        hub, files = self.server, dict(self.server.files)
        for operation in operations:
            kind, file = operation["key"], operation["value"]
            if kind == "file":
                files[file["path"]] = base64.b64decode(file["content"])
            elif kind == "lfsFile":
                files[file["path"]] = hub.large_files[file["oid"]]
            elif kind == "deletedFile":
                del files[file["path"]]
        commit = hub.commit(files)
        address = f"{hub.address}/{ACCOUNT}/model/commit/{commit}"
        return self.answer({"commitOid": commit, "commitUrl": address})

    def body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def answer(self, content):
        self.reply(200, {}, json.dumps(content).encode())

    def do_HEAD(self):
        self.do_GET()

    def reply(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def upload_mode(path):
    mode = "lfs" if path.endswith((".safetensors", ".onnx")) else "regular"
    return {"path": path, "uploadMode": mode, "shouldIgnore": False}


@contextmanager
def serving(monkeypatch):
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        address = hub.address
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(Path(".hub").resolve()))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(Path(".hub/assets").resolve()))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)  # it has servers of its own
        # Nobody is logged in until a test sets HF_TOKEN, and a real token is never read.
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(Path(".hub/token").resolve()))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
        for variable in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
            monkeypatch.delenv(variable, raising=False)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", address)
        huggingface_hub.close_session()
        try:
            yield hub
        finally:
            hub.shutdown()
            huggingface_hub.close_session()
            forget_downloads()
