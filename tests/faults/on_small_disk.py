"""Run in a mount namespace: tries each command on a disk that is full, read-only, then sound."""

import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from phrasematch.cli.main import main

home, outcomes = Path.cwd(), []
Path(".disk").mkdir()
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", ".disk"], check=True)
shutil.copytree(home, ".disk", ignore=shutil.ignore_patterns(".disk"), dirs_exist_ok=True)
os.chdir(".disk")


def attempt(state, command):
    with contextlib.redirect_stderr(io.StringIO()) as err:
        outcomes.append([state, command[0], main(command), err.getvalue()])


def remount(mode):
    subprocess.run(["mount", "-o", f"remount,bind,{mode}", home / ".disk"], check=True)


for command, spares in json.loads(sys.argv[1]):
    remount("ro")
    attempt("read-only", command)
    remount("rw")
    for spare in spares:
        Path("ballast").write_bytes(bytes(shutil.disk_usage(".").free - spare))
        attempt("full", command)
        Path("ballast").unlink()
    if command[0] != "kernel":  # its rehearsal is slow, and it resumes nothing
        attempt("sound", command)
shutil.copytree(".", home / "after")
(home / "outcomes.json").write_text(json.dumps(outcomes))
