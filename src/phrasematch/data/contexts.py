"""Turns CPC codes into words, which a pretrained model can read."""

import logging
import re
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from phrasematch.data.formats import zip_members
from phrasematch.data.limits import read_file
from phrasematch.data.tables import Source, TableLike, read_table
from phrasematch.data.text import canonical, decode, tidy
from phrasematch.errors import PhraseMatchError, quoted, quoted_list

log = logging.getLogger(__name__)

DESCRIPTIONS = Path(__file__).parent / "cpc_descriptions.tsv"
SECTIONS = "ABCDEFGHY"

_CODE = re.compile(r"[A-Z](\d\d?([A-Z]\d*(/\d+)?)?)?")
# The first symbol of a cell as databases export it: `F16K 15/04 (EP,US);;F16K47/023`. Unless it is
# a whole one, with a slash, words may not follow: `B12 vitamins` is no code.
_FIRST_SYMBOL = re.compile(
    r"\W*([A-HY]\d\d ?[A-Z][ -]?\d+ ?/ ?\d+"
    r"|[A-HY]\d\d(?:[A-Z] ?\d*)?(?= ?(?:[;,|(\[\]'\"]|[A-HY]\d\d)))"
)
_OFFICIAL_FILE = re.compile(r"(.*/)?cpc-section-\w+\.txt", re.IGNORECASE)
_OFFICIAL_LINE = re.compile(r"^([A-Z](?:\d\d[A-Z]?)?)\t\t(.+)$", re.MULTILINE)
_ASIDE = re.compile(r"\([^()]*\)|[{}]")


def read_titles(place: TableLike = DESCRIPTIONS) -> dict[str, str]:
    """Code to title, from a `code,title` table or the official list (file, folder or zip)."""
    source = Source.of(place)
    if entries := source.path and _official_entries(source.path):
        return {code: _plain(title) for code, title in entries}
    table = read_table(source, ("code", "title"), member="titles")
    titles: dict[str, str] = {}
    for row, (cell, title) in enumerate(zip(*table.columns.values(), strict=True)):
        code = code_of(cell)
        if len(code) > 4 and _CODE.fullmatch(code):
            continue  # a quarter of a million groups, which all fall back to their class
        if not code or not tidy(title):
            raise table.error(row, "the code or the title is empty. Fill it in or remove the row.")
        if titles.setdefault(code, _plain(title)) != _plain(title):
            raise table.error(row, f"{quoted(code)} has another title above. Keep one.")
    if not titles:
        raise PhraseMatchError(f"{source} has no section or class, such as A or A61. Add them.")
    return titles


def describe(contexts: Iterable[str], titles: Mapping[str, str]) -> dict[str, str]:
    """The words for each distinct context. Free text is read as it stands."""
    words, unknown_codes = {}, []
    for context in sorted(set(contexts)):
        code = code_of(context)
        if not code or code in titles:
            words[context] = titles.get(code, "")
        elif not _CODE.fullmatch(code):
            words[context] = canonical(context)
        elif code[:3] in titles:
            words[context] = titles[code[:3]]
        else:
            words[context] = titles.get(code[0], "")
            unknown_codes.append(context)
    if unknown_codes:
        log.warning(
            "unknown CPC code %s: its section stands in, or else no context.",
            quoted_list(unknown_codes),
        )
    return words


def code_of(context: str) -> str:
    """Of several codes the first, which databases give to the main class."""
    cell = tidy(context).upper()
    if first := _FIRST_SYMBOL.match(cell):
        cell = first[1].replace("-", "")
    return cell.replace(" ", "")


def section_of(context: str) -> str:
    """Empty unless the context is a CPC code."""
    code = code_of(context)
    return code[0] if _CODE.fullmatch(code) and code[0] in SECTIONS else ""


def _plain(title: str) -> str:
    """Drop the cross-references, which can be many times longer than the title."""
    bare, removed = title, 1
    while removed:
        bare, removed = _ASIDE.subn("", bare)
    return canonical(bare) or canonical(title)


def _official_entries(path: Path) -> list[tuple[str, str]]:
    def pick(names: list[str]) -> list[str]:
        return [name for name in sorted(names) if _OFFICIAL_FILE.fullmatch(name)]

    if path.is_dir():
        names = pick([file.name for file in path.iterdir()])
        contents = [read_file(path / name) for name in names]
    elif zipfile.is_zipfile(path):
        contents = list(zip_members(read_file(path), str(path), pick).values())
    elif path.is_file() and (path.suffix.lower() in (".txt", ".tsv")):
        contents = [read_file(path)]
    else:
        return []
    entries = []
    for content in contents:
        text = decode(content, str(path)).replace("\r", "\n").strip()
        if _OFFICIAL_LINE.match(text):  # the official files have no header, and begin with a title
            entries += _OFFICIAL_LINE.findall(text)
    return entries
