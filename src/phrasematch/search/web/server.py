"""Starts the server, and decides whom it answers. The answers are in routes.py and workbench/."""

import hmac
import ipaddress
import logging
import os
import socket
import threading
import webbrowser
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import uvicorn

from phrasematch.errors import PhraseMatchError, first_line, quoted
from phrasematch.search.index.files import StoredIndex
from phrasematch.store import catalogue

log = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"


def serve(
    name: str,
    index: str | None,
    host: str,
    port: int,
    key: str | None,
    allow_hosts: Iterable[str] | None,
    no_key: bool,
    **machine: Any,
) -> None:
    """Answer requests until interrupted, as `phrasematch serve` does."""
    model = catalogue.find_any(name)
    stored = StoredIndex.find(index) if index else None
    access = Access.of(host, key, allow_hosts or (), no_key)
    # Before the models load, so that a port in use is reported at once.
    with _listen(host, port) as listening:
        from phrasematch.search.api import Index
        from phrasematch.search.scoring import load_scorer
        from phrasematch.search.web.routes import build_app

        scorer = load_scorer(model.folder, **machine)
        loaded = Index.load(stored.folder, model=scorer, **machine) if stored else None
        app = build_app(model.name, scorer, loaded, access.refusal)
        host, port = listening.getsockname()[:2]
        log.info("Listening on http://%s:%d", f"[{host}]" if ":" in host else host, port)
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listening])


def open_workbench(port: int, browser: bool, **options: Any) -> None:
    """Serve the pages until interrupted, as `phrasematch app` does, and to this machine only."""
    if options["model"]:
        catalogue.find_any(options["model"])
    access = Access(key=None, local=True, hosts=frozenset())
    try:
        listening = _listen(LOOPBACK, port)
    except PhraseMatchError as error:
        advice = (
            f"If the workbench runs already, open http://{LOOPBACK}:{port}. Else change --port."
        )
        raise error.with_remedy(advice) from None
    with listening:
        from phrasematch.search.web.workbench.app import build_workbench
        from phrasematch.search.web.workbench.projects import Projects

        projects = Projects(**options)
        app = build_workbench(projects, access.refusal)
        address = f"http://{LOOPBACK}:{listening.getsockname()[1]}"
        log.info("The workbench is at %s\nCtrl+C stops it. Your work is saved as you go.", address)
        if browser:  # in a thread, since a browser in the terminal would wait for us
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        try:
            uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listening])
        finally:
            projects.close()


@dataclass(frozen=True)
class Access:
    key: str | None
    local: bool
    """Whether only this machine can connect."""
    hosts: frozenset[str] | None
    """The names that a request may give as its Host. None allows all."""

    @classmethod
    def of(cls, host: str, key: str | None, allow_hosts: Iterable[str], no_key: bool) -> "Access":
        key = os.environ.get("PHRASEMATCH_KEY") if key is None else key
        if key == "":  # such as an unset variable in a script, which must not leave the server open
            raise PhraseMatchError("the key is empty. Give one, or unset it to serve without one.")
        if key and no_key:
            raise PhraseMatchError("--no-key came with a key (--key or PHRASEMATCH_KEY). Drop one.")
        local = _is_loopback(host.lower())
        if not (local or key or no_key):
            raise PhraseMatchError(
                f"other machines can reach --host {quoted(host)}. Give --key or set "
                "PHRASEMATCH_KEY, or pass --no-key to let anyone use the server."
            )
        names = set()
        for allowed in allow_hosts:
            if "*" in allowed or not (name := _host_name(allowed)):
                raise PhraseMatchError(
                    f"--allow-host {quoted(allowed)} is no host name. Give each name in full, "
                    "such as search.example.org."
                )
            names.add(name)
        if key and not local and not names:  # whatever its name, a web page lacks the key
            return cls(key, local, None)
        return cls(key, local, frozenset({host.lower(), *names} - {""}))

    def refusal(self, path: str, headers: Mapping[str, str]) -> tuple[int, str] | None:
        """The status and the message, unless the request may go on."""
        host = headers.get("host", "")
        if not self._answers_to(_host_name(host)):
            return 403, f"the host {quoted(host)} is not allowed. Name it with --allow-host."
        if self.key and path != "/health":
            shown = headers.get("authorization", "").encode("latin-1")
            if not hmac.compare_digest(shown, f"Bearer {self.key}".encode()):
                return 401, "send the server's key as `Authorization: Bearer KEY`."
        return None

    def _answers_to(self, name: str) -> bool:
        """A web page can point its own name at this machine, and then read what that name gets.

        It cannot do so with an IP address.
        """
        if self.hosts is None or name in self.hosts or _is_loopback(name):
            return True
        return not self.local and _address(name) is not None


def _host_name(host: str) -> str:
    """In lower case and without the port, or empty if it is no host."""
    if _address(host):
        return host.lower()
    try:
        parts = urlsplit(f"//{host}")
    except ValueError:
        return ""
    if parts.netloc != host or "@" in host:
        return ""
    return parts.hostname or ""


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    address = _address(name)
    return address.is_loopback if address else name == "localhost"


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise PhraseMatchError(
            f"cannot listen on {host}, port {port} ({first_line(error)}).",
            "Change --host or --port.",
        ) from None
