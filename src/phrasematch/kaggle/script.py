"""Writes submission.csv from a phrasematch bundle. It needs only the standard library to start."""

import glob
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

# Of Kaggle's 9 hours. After this, the finished models make the submission. With none, it fails.
HOURS = 8.5
BUNDLE = "filled in when the bundle is written"
COMPETITION = "us-patent-phrase-to-phrase-matching"
# The name of the file that was rehearsed, and the flags by which it was read, as JSON.
REHEARSED_FILE = "test.csv"
READING = "{}"
# For training.
DEVICE = "cuda"
MARKER = "phrasematch-bundle.json"
PARTS = "parts"
ARCHIVE = "small-files.zip"
SUBMISSION = Path("submission.csv")
RESULTS, SCORE = "phrasematch-results.zip", "score.txt"
MOUNT_DEPTH = 6
# The exit code of a failure that other libraries would not mend.
HOPELESS = 3
# It scores with the bundle's model, trains, or scores with the output of the kernel that trained.
FROM_BUNDLE, TRAIN, FROM_OUTPUT = "bundle", "train", "output"
TASK = FROM_BUNDLE


def main() -> None:
    started, inputs = time.time(), input_folder()
    dataset, bundle = find_bundle(inputs)
    SUBMISSION.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        root, name = Path(temporary), bundle["name"]
        uploaded = unpack(dataset, bundle["files"], root)
        # The image's libraries change under a kernel, and the shipped ones are known to work.
        wheels = [wheel for wheel in bundle["wheels"] if fits_this_python(wheel)]
        attempts = [[], wheels] if wheels else [[]]
        if TASK == TRAIN:
            deadline = started + bundle["seconds"]
            module, arguments = "phrasematch.auto.kernel", [name, deadline, DEVICE]
            attempts.reverse()  # `auto` would pass over the members that the image fails
        else:
            deadline, test = started + HOURS * 3600, find_test(inputs)
            model = root / "models" / name
            if TASK == FROM_OUTPUT:
                model = find_output(inputs, name, root)
            module, arguments = "phrasematch.kaggle.submit", [root, model, test, deadline, READING]
            print(f"Scoring {test} with {name} from {dataset}.", flush=True)
        # Not by -m: the workers could not import its functions.
        command = [sys.executable, "-c", f"from {module} import main; main()", *arguments]
        for number, used in enumerate(attempts):
            if number:
                libraries = f"shipped {', '.join(used)}" if used else "image's libraries"
                print(f"Trying again with the {libraries}.", flush=True)
            folders = [install(wheel, uploaded, root) for wheel in used]
            exit_code = run(command, [root / "code", *folders])
            if exit_code in (0, HOPELESS) or time.time() > deadline:
                break
    if exit_code:
        sys.exit("error: there is no submission. The messages above give the cause.")


def input_folder() -> Path:
    return Path(os.environ.get("KAGGLE_INPUT_DIR", "/kaggle/input")).absolute()


def find_output(inputs: Path, name: str, root: Path) -> Path:
    """The stack of the training kernel, whose output Kaggle may have made one archive of."""
    record = f"models/{name}/stack.json"
    if not find(inputs, record):
        for file in find(inputs, "_output_.zip"):
            with zipfile.ZipFile(file) as archive:
                archive.extractall(root / "output")
    for file in [*find(inputs, record), *find(root / "output", record)]:
        return file.parent
    sys.exit(f"error: {inputs} holds no {record}. Attach the output of the training kernel.")


def find(inputs: Path, name: str) -> list[Path]:
    """Kaggle has mounted inputs at several depths, so no path is assumed."""
    levels = (sorted(inputs.glob("*/" * depth + name)) for depth in range(MOUNT_DEPTH))
    return [file for level in levels for file in level if file.is_file()]


def find_bundle(inputs: Path) -> tuple[Path, dict[str, Any]]:
    markers = find(inputs, MARKER)
    for marker in markers:
        bundle = json.loads(marker.read_text(encoding="utf-8"))
        if bundle.get("id") == BUNDLE:
            return marker.parent, bundle
    problem = "holds another version of the bundle" if markers else f"holds no {MARKER}"
    sys.exit(f"error: {inputs} {problem}. Attach the dataset that was written with this kernel.")


def find_test(inputs: Path) -> Path:
    for name in ("test.csv", "test.*", glob.escape(REHEARSED_FILE)):
        for file in find(inputs, name):
            if COMPETITION in file.relative_to(inputs).parts:
                return file
    tests = find(inputs, "test.csv")
    if len(tests) != 1:
        sys.exit(f"error: {inputs} holds {len(tests)} test.csv files. Attach {COMPETITION}.")
    return tests[0]


def unpack(dataset: Path, files: dict[str, Any], root: Path) -> dict[str, Path]:
    """Rebuild the folders. Kaggle may or may not have unpacked the archive, in a folder or not."""
    if (dataset / ARCHIVE).is_file():
        with zipfile.ZipFile(dataset / ARCHIVE) as archive:
            archive.extractall(root / "archive")
    places = (dataset, root / "archive")
    uploaded = {path.name: path for place in places for path in place.rglob("*")}
    for relative, (name, size) in files.items():
        if name not in uploaded or uploaded[name].stat().st_size != size:
            sys.exit(f"error: {name} ({relative}) is missing or cut short. Upload {dataset} again.")
        (root / relative).parent.mkdir(parents=True, exist_ok=True)
        if not relative.startswith(f"{PARTS}/"):  # a user's module is known by its real name
            with suppress(OSError):  # a rehearsal on Windows has no links
                (root / relative).symlink_to(uploaded[name])
        if not (root / relative).exists():
            shutil.copyfile(uploaded[name], root / relative)
    return uploaded


def fits_this_python(wheel: str) -> bool:
    python = f"-cp{sys.version_info.major}{sys.version_info.minor}-"
    return any(tag in wheel for tag in (python, "-abi3-", "-none-"))


def install(wheel: str, uploaded: dict[str, Path], root: Path) -> Path:
    """Into a folder of its own, which leaves the image as it is and needs no pip."""
    source = uploaded.get(wheel) or uploaded.get(wheel.removesuffix(".whl"))
    if source is None:
        sys.exit(f"error: {wheel} is missing. Upload the dataset again.")
    if source.is_dir():  # Kaggle has unpacked it
        return source
    shutil.unpack_archive(source, root / wheel, "zip")
    return root / wheel


def run(command: list[object], paths: list[Path]) -> int:
    searched = [*map(str, paths), *filter(None, [os.environ.get("PYTHONPATH")])]
    settings = {
        "PYTHONPATH": os.pathsep.join(searched),
        "PYTHONDONTWRITEBYTECODE": "1",
        "HF_HUB_OFFLINE": os.environ.get("HF_HUB_OFFLINE", "0") if TASK == TRAIN else "1",
    }
    return subprocess.run(list(map(str, command)), env=os.environ | settings).returncode


if __name__ == "__main__":
    main()
