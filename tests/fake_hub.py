"""A stand-in for the Hugging Face hub on the loopback, with one model under every name."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants

from phrasematch.model import hub as client


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.commits = {}
        self.refusals = []
        """The status and the headers of the next replies."""
        self.gated = False

    def publish(self, folder):
        commit = str(len(self.commits)) * 40
        self.commits[commit] = {file.name: file.read_bytes() for file in Path(folder).iterdir()}
        client._download.cache_clear()  # as in a new process
        return commit


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, parts = self.server, self.path.partition("?")[0].strip("/").split("/")
        if "resolve" not in parts and parts[:2] != ["api", "models"]:
            return self.reply(404, {})
        if hub.refusals:
            return self.reply(*hub.refusals.pop(0))
        commit = next((part for part in parts if len(part) == 40), list(hub.commits)[-1])
        if commit not in hub.commits:
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        files = hub.commits[commit]
        tags = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
        if "resolve" in parts and hub.gated:
            return self.reply(401, {"X-Error-Code": "GatedRepo"})
        if "resolve" in parts:
            name = parts[-1]
            return self.reply(200, {"X-Repo-Commit": commit, "ETag": tags[name]}, files[name])
        if "tree" in parts:
            answer = [
                {"type": "file", "path": name, "size": len(files[name]), "oid": tags[name]}
                for name in files
            ]
        else:
            siblings = [{"rfilename": name} for name in files]
            answer = {"id": "/".join(parts[2:4]), "sha": commit, "siblings": siblings}
        return self.reply(200, {}, json.dumps(answer).encode())

    def do_HEAD(self):
        self.do_GET()

    def reply(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(monkeypatch):
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{hub.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(Path(".hub").resolve()))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", address)
        huggingface_hub.close_session()
        try:
            yield hub
        finally:
            hub.shutdown()
            huggingface_hub.close_session()
            client._download.cache_clear()
