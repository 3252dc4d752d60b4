"""Runs the README's examples with real backbones, the sample as the data, and a short `auto`."""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BLOCKS = re.findall(r"```(sh|python)\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)

with tempfile.TemporaryDirectory() as folder:
    shutil.copy(ROOT / "train.py", folder)
    for language, code in BLOCKS:
        if code.rstrip().endswith("&& pytest"):
            continue  # .ci/run has run it, and so has installed what the first command would
        first = "pip install" in code
        code = code.rpartition("&& ")[2] if first else code
        code = code.replace("--time-limit 8h", "--time-limit 2m")
        shell = [sys.executable] if language == "python" else ["bash", "-ex"]
        subprocess.run([*shell, "-c", code], cwd=folder, check=True)
        if first:  # which ran without any data
            Path(folder, "input").mkdir()
            for name in ("train.csv", "test.csv"):
                shutil.copy(ROOT / "src/phrasematch/data/sample.csv", Path(folder, "input", name))
    made = ["oof/sample-minilm-l6/fold0.csv", "submissions/stack.csv", "bundle/kernel/kernel.py"]
    made += ["chart.html", "submissions/auto.csv"]
    if missing := [name for name in made if not Path(folder, name).exists()]:
        sys.exit(f"The README's commands did not make {', '.join(missing)}.")
