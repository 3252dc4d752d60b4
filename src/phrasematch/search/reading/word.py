"""The text of a Word file as it shows: with its automatic numbers, and without what is deleted."""

import io
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from phrasematch.data.formats import read_content, zip_members
from phrasematch.errors import PhraseMatchError, first_line

_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_MARKS = {"tab": " ", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_STRUCK = "w:rPr/*[self::w:strike or self::w:dstrike][not(@w:val='0' or @w:val='false')]"
_SHOWN_RUNS = f".//w:r[not(ancestor::w:del or ancestor::w:moveFrom or {_STRUCK})]"
_ROMAN = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")


def word_paragraphs(path: Path) -> list[str]:
    import docx

    content = read_content(path)
    zip_members(content, str(path), list)  # so that its size is known to be bearable
    try:
        document = docx.Document(io.BytesIO(content))
        numbering = _Numbering(document)
        paragraphs = []
        for paragraph in document.element.body.xpath(".//w:p[not(ancestor::w:txbxContent)]"):
            if text := _shown_text(paragraph):
                paragraphs.append(f"{numbering.label(paragraph)} {text}".strip())
    except Exception as error:  # python-docx has no error class for a damaged file
        raise PhraseMatchError(
            f"{path} is not a readable Word file ({first_line(error)}).", "Save it again as .docx."
        ) from None
    return paragraphs


def _shown_text(paragraph: Any) -> str:
    pieces = []
    for run in paragraph.xpath(_SHOWN_RUNS):
        for child in run:
            name = str(child.tag).removeprefix(_W)
            pieces.append(child.text or "" if name == "t" else _MARKS.get(name, ""))
    return "".join(pieces).strip()


class _Numbering:
    """Word stores no list's numbers, only how to count them."""

    def __init__(self, document: Any) -> None:
        self.styles = {style.get(f"{_W}styleId"): style for style in document.styles.element}
        self.lists: dict[str, Any] = {}
        self.definitions: dict[str, Any] = {}
        for relation in document.part.rels.values():
            if relation.reltype.endswith("/numbering"):
                root = relation.target_part.element
                self.lists = {part.get(f"{_W}numId"): part for part in root.iter(f"{_W}num")}
                for part in root.iter(f"{_W}abstractNum"):
                    self.definitions[part.get(f"{_W}abstractNumId")] = part
        self.counts: dict[str, dict[int, int]] = defaultdict(dict)
        self.begun: set[tuple[str, int]] = set()

    def label(self, paragraph: Any) -> str:
        """Counts the paragraph, so each is given once and in order."""
        list_id = self._setting(paragraph, "numId")
        if list_id not in self.lists:
            return ""
        definition_id = _value(self.lists[list_id], "abstractNumId")
        levels = self.definitions[definition_id].findall(f"{_W}lvl")
        depth = int(self._setting(paragraph, "ilvl") or 0)
        if depth >= len(levels) or _value(levels[depth], "numFmt") == "bullet":
            return ""
        counts = self.counts[definition_id]
        first = int(_value(levels[depth], "start") or 1)
        counts[depth] = counts.get(depth, first - 1) + 1
        restart = _value(self.lists[list_id], f"lvlOverride[@{_W}ilvl='{depth}']", "startOverride")
        if restart and (list_id, depth) not in self.begun:
            counts[depth] = int(restart)
        self.begun.add((list_id, depth))
        for deeper in range(depth + 1, len(levels)):
            counts.pop(deeper, None)

        def number(placeholder: re.Match[str]) -> str:
            level = int(placeholder[1]) - 1
            return _formatted(counts.get(level, 1), levels[level])

        label = re.sub(r"%(\d)", number, _value(levels[depth], "lvlText"))
        # Drafters' templates pad a paragraph's number in several ways.
        return re.sub(r"^\[(0\d+)\]", lambda match: f"[{int(match[1]):04}]", label)

    def _setting(self, paragraph: Any, name: str) -> str:
        """The paragraph's, or else that of its style or of a style that this is based on."""
        value = _value(paragraph, "pPr", "numPr", name)
        style_id, seen = _value(paragraph, "pPr", "pStyle"), set()
        while not value and style_id in self.styles and style_id not in seen:
            seen.add(style_id)
            value = _value(self.styles[style_id], "pPr", "numPr", name)
            style_id = _value(self.styles[style_id], "basedOn")
        return value


def _value(element: Any, *path: str) -> str:
    found = element.find("/".join(_W + step for step in path))
    return "" if found is None else str(found.get(f"{_W}val", ""))


def _formatted(count: int, level: Any) -> str:
    formats = [part.get(f"{_W}val") for part in level.iter(f"{_W}numFmt")]
    style = formats[0] if formats else "decimal"
    if style == "custom":  # Word's 0001, 0002, 0003
        return f"{count:04}"
    if style == "decimalZero":
        return f"{count:02}"
    if style.endswith("Letter"):
        text = chr(ord("a") + (count - 1) % 26) * min((count + 25) // 26, 9)
    elif style.endswith("Roman") and count < 40:
        text = "x" * (count // 10) + _ROMAN[count % 10]
    else:
        return str(count)
    return text.upper() if style.startswith("upper") else text
