"""What the patent databases call each column. Of a role's names, the first that a file has counts.

They are those of Google Patents, Lens, Espacenet, PatentsView, Patentscope, Derwent, PatSnap and
KIPRIS.
"""

from collections.abc import Mapping, Sequence

from phrasematch.data.text import canonical
from phrasematch.search.reading.documents import SECTIONS

_NAMES = {
    "id": "display key; publication number; publication no; patent number; patent no; patent id; "
    "document id; pn; 公开(公告)号; 공개번호; id; lens id; application id; 출원번호",
    "title": "title; patent title; invention title; title (english); title - dwpi; ti; "
    "标题(译)(english); 标题; 발명의명칭(영문); 발명의명칭",
    "abstract": "abstract; patent abstract; abstract (english); abstract - dwpi; ab; "
    "摘要(译)(english); 摘要; 요약",
    "claims": "claims; claim text; claims (english); independent claims; first claim; 权利要求; "
    "청구항",
    "description": "description; description text; detail description text; full text",
    "date": "publication date; patent date; date published; pd; 公开(公告)日; 공개일자; date",
    "filing": "filing date; filing/creation date; application date; 申请日; 출원일자",
    "priority": "earliest priority date; earliest priority; priority date; "
    "priority date - earliest; 优先权日",
    "cpc": "cpc; cpc classifications; cpc group; cpc subgroup id; cpc - current; "
    "cpc - current - dwpi; cooperative patent classification; cpc分类号; cpc분류",
    "ipc": "ipc; ipcr classifications; i p c; ip; ipc - current; international classification; "
    "ipc分类号; ipc분류",
    "applicant": "applicants; applicant; applicant(s); assignee; assignees; assignee/applicant; "
    "disambig assignee organization; ae; 申请人; 출원인",
    "family": "family number; family id; simple family id; family; simple family members; "
    "inpadoc family id",
    "link": "result link; url; link",
}
NAMES = {role: names.split("; ") for role, names in _NAMES.items()}
ALL_NAMES = {
    spelling
    for names in NAMES.values()
    for name in names
    for spelling in (name, name.replace(" ", "_"))
}


def plain_name(cell: str) -> str:
    return canonical(cell).replace("_", " ").rstrip(".")


def roles_of(header: Sequence[str], stated: Mapping[str, str]) -> dict[str, str]:
    """From each role to its column as the header spells it. Empty if a stated one is missing."""
    spelled = {plain_name(cell): cell for cell in header}
    taken = set(map(plain_name, stated.values()))
    if not taken <= spelled.keys():
        return {}
    roles = {}
    for role, names in NAMES.items():
        present = [name for name in names if name in spelled and name not in taken]
        if role in stated:
            roles[role] = spelled[plain_name(stated[role])]
        elif present:
            roles[role] = spelled[present[0]]
    has_free_text = "text" in spelled and "text" not in taken
    if has_free_text and names_publications(roles) and "description" not in roles:
        roles["description"] = spelled["text"]
    return roles


def names_publications(roles: Mapping[str, str]) -> bool:
    """Whether the id's name shows a patent database. A list of phrases may have an `id` too."""
    return "id" in roles and plain_name(roles["id"]) not in ("id", "document id")


def has_text(roles: Mapping[str, str]) -> bool:
    return not roles.keys().isdisjoint(SECTIONS)
