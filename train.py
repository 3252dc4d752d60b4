"""The same as `phrasematch train`. Try `python train.py --fold 0` or `--help`."""

import sys
from pathlib import Path

# A clone then works with only its requirements installed, as in a notebook.
sys.path.insert(0, str(Path(__file__).resolve().parent / "src"))

if __name__ == "__main__":
    try:
        from phrasematch.cli.main import main
    except ModuleNotFoundError as error:
        sys.exit(f"error: {error}. Run `pip install -r requirements.txt` first.")
    sys.exit(main(["train", *sys.argv[1:]]))
