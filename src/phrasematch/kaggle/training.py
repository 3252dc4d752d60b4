"""`auto --on kaggle`: one kernel trains, and a second submits from its output."""

import logging
import time
import zipfile
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from phrasematch.errors import PhraseMatchError
from phrasematch.kaggle import bundle, client, script
from phrasematch.kaggle.bundle import BUNDLE_FORMAT, Address
from phrasematch.runtime import atomic
from phrasematch.runtime.console import duration
from phrasematch.store.kinds import Kind
from phrasematch.store.names import check_name, is_one_folder
from phrasematch.store.places import Place
from phrasematch.store.records import read_record, typed, write_record

log = logging.getLogger(__name__)

HOME, RECORD = Path("kaggle"), "kernel.json"
TRAINING = Kind("a training on Kaggle", RECORD, ("owner", "seconds"), ())
LOG_FILE, LAST_LINES = "kernel.log", 8
# Beyond the limit, for the backbones' downloads. Kaggle ends a kernel that hangs for longer.
SPARE_SECONDS = 1800


@dataclass(frozen=True)
class KernelRecord:
    owner: str
    seconds: float
    pushed: float | None = None
    """When the training kernel was."""
    submitting_version: int | None = None


def train_on_kaggle(name: str, owner: str, seconds: float) -> None:
    """Each call takes the next step that it can: push, report, or fetch."""
    folder, address = HOME / check_name(name, "stack"), Address.of(owner, f"{name}-trained")
    if seconds > script.HOURS * 3600:
        raise PhraseMatchError(
            f"a kernel may train for {script.HOURS:g} hours. Lower --time-limit."
        )
    Place(folder, TRAINING).check()
    account, progress = client.sign_in(), KernelRecord(owner, seconds)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        if (folder / RECORD).exists():
            stored = typed(
                KernelRecord, read_record(folder / RECORD, BUNDLE_FORMAT), folder / RECORD
            )
            if stored.pushed and (stored.owner, stored.seconds) != (owner, seconds):
                raise PhraseMatchError(
                    f"{name} was pushed with --owner {stored.owner} --time-limit "
                    f"{stored.seconds:g}s. Repeat those to follow it, or choose another --name."
                )
            progress = stored if stored.pushed else progress
        if progress.pushed is None:
            _push(account, folder, address, progress)
        elif progress.submitting_version or _has_ended(account, folder, address, progress):
            _conclude(account, folder, address, progress)


def _push(account: Any, folder: Path, address: Address, progress: KernelRecord) -> None:
    try:
        bundle.check_replaceable(folder / "bundle")
    except PhraseMatchError as error:
        raise error.with_remedy("Move it away.") from None
    _save(folder, progress)
    with atomic.scratch(folder / "wheels") as scratch, atomic.staged(folder / "bundle") as draft:
        # Training reads its own tables, whose encoding it does not name.
        wheels = bundle.download_wheels(scratch, also=["chardet"])
        bundle.write_training_bundle(folder.name, progress.seconds, wheels, address, draft)
    with client.talking(account, "the upload", address):
        client.push_dataset(account, folder / "bundle" / bundle.DATASET, address.dataset)
        timeout = round(progress.seconds + SPARE_SECONDS)
        client.push_kernel(account, folder / "bundle" / bundle.TRAINER, address.trainer, timeout)
    _save(folder, replace(progress, pushed=time.time()))
    log.info(
        "Pushed %s, which trains for up to %s: https://www.kaggle.com/code/%s\n"
        "Repeat this command to see how far it is, and at the end to fetch its results.",
        address.trainer,
        duration(progress.seconds),
        address.trainer,
    )


def _has_ended(account: Any, folder: Path, address: Address, progress: KernelRecord) -> bool:
    with client.talking(account, "asking for the kernel's state", address):
        status, lines = client.kernel_state(account, address.trainer)
    if status == "complete":
        atomic.write_text(folder / LOG_FILE, "".join(f"{line}\n" for line in lines))
        return True
    ending = _ending(lines)
    if status == "error" or status.startswith("cancel"):
        _save(folder, replace(progress, pushed=None))
        raise PhraseMatchError(
            f"{address.trainer} ended with the status {status}.{ending}\n"
            "The same command pushes it again, and it then starts afresh."
        )
    passed = duration(time.time() - (progress.pushed or 0))
    limit = duration(progress.seconds)
    log.info(
        "%s is %s, %s after its push. Its limit is %s.%s",
        address.trainer,
        status,
        passed,
        limit,
        ending,
    )
    return False


def _conclude(account: Any, folder: Path, address: Address, progress: KernelRecord) -> None:
    version, results = progress.submitting_version, folder / "results"
    if version is None:
        if not results.exists():
            _fetch_results(account, address, results)
        with client.talking(account, "the upload", address):
            version = client.push_kernel(account, folder / "bundle" / bundle.KERNEL, address.kernel)
        _save(folder, replace(progress, submitting_version=version))
    _show_results(folder, address)
    client.say_how_to_submit(address, version)


def _fetch_results(account: Any, address: Address, results: Path) -> None:
    with (
        client.talking(account, "the download", address),
        atomic.scratch(results.with_name("output")) as output,
    ):
        client.fetch_output(account, address.trainer, script.RESULTS, output)
        if (output / script.RESULTS).exists():
            _unpack(output / script.RESULTS, results)


def _show_results(folder: Path, address: Address) -> None:
    log_file, score = folder / LOG_FILE, folder / "results" / script.SCORE
    lines = log_file.read_text("utf-8").splitlines() if log_file.exists() else []
    if warnings := [line for line in dict.fromkeys(lines) if line.startswith("warning:")]:
        log.warning("%s, the kernel's log, has these:%s", log_file, _indented(warnings))
    if score.exists():
        log.info("%s", score.read_text("utf-8"))
        log.info("Saved: the out-of-fold files and the report in %s", score.parent)
    else:
        log.warning(
            "Kaggle has made one archive of the whole output, so nothing was fetched. `kaggle "
            "kernels output %s` brings it all. The kernel's log ends:%s",
            address.trainer,
            _ending(lines),
        )


def _ending(lines: list[str]) -> str:
    return _indented(lines[-LAST_LINES:])


def _indented(lines: list[str]) -> str:
    return "".join(f"\n  {line}" for line in lines)


def _unpack(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as opened, atomic.staged(folder) as draft:
        draft.mkdir()
        for name in filter(is_one_folder, opened.namelist()):
            (draft / name).write_bytes(opened.read(name))


def _save(folder: Path, progress: KernelRecord) -> None:
    write_record(folder / RECORD, BUNDLE_FORMAT, asdict(progress))
