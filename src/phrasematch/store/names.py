"""The names that users give their work, each of which becomes a folder."""

import re
import sys

from phrasematch.errors import PhraseMatchError, quoted

WINDOWS_DEVICES = re.compile(r"(con|prn|aux|nul|(com|lpt)\d)(\..*)?", re.IGNORECASE)


def check_name(name: str, kind: str, platform: str = sys.platform) -> str:
    if not re.fullmatch(r"\w([\w.+-]{0,98}\w)?", name):
        raise PhraseMatchError(
            f"{quoted(name)} cannot name a {kind}. Use up to 100 letters and digits, with . _ + "
            "or - between them."
        )
    if platform == "win32" and WINDOWS_DEVICES.fullmatch(name):
        raise PhraseMatchError(f"Windows keeps {quoted(name)} for a device. Choose another --name.")
    return name


def is_one_folder(name: str) -> bool:
    """Whether a name from a stored file stays inside its folder, on every system."""
    return name not in ("", ".", "..") and not re.search(r"[/\\:]", name)
