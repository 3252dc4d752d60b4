"""The pages that search, build a query, and screen."""

from collections.abc import Sequence
from itertools import accumulate, takewhile
from typing import Annotated, Any, Literal

import pandas as pd
from fastapi import APIRouter, Form, Request, Response
from pydantic import BaseModel

from phrasematch.errors import PhraseMatchError
from phrasematch.search.api import Index
from phrasematch.search.language.queries import looks_like_query
from phrasematch.search.reading.numbers import looks_like_number
from phrasematch.search.web.workbench.projects import Listener
from phrasematch.search.web.workbench.rendering import (
    Project,
    Text,
    address,
    go_to,
    model_turn,
    page,
)

router = APIRouter(prefix="/projects/{name}")

QUEUED = 8
# An anchor with more words is taken for a claim when a search is opened again.
TERM_WORDS = 12
VERDICTS = {"yes": True, "no": False, "clear": None}


class Filtering(BaseModel):
    where: str = ""
    before: str = ""
    after: str = ""
    date: Literal["publication", "filing", "priority"] = "publication"
    cpc: str = ""

    def filters(self) -> dict[str, Any]:
        filled = {name: getattr(self, name).strip() for name in ("where", "before", "after", "cpc")}
        if filled["before"] or filled["after"]:
            filled["date"] = self.date
        return {name: text for name, text in filled.items() if text}


class SearchForm(Filtering):
    by: Literal["terms", "claim", "query", "document"] = "terms"
    text: Text = ""
    top: Literal["20", "50", "200"] = "20"
    every_member: bool = False

    def options(self) -> dict[str, Any]:
        """The arguments of `Index.search`."""
        options = self.filters() | {"top": int(self.top), "families": not self.every_member}
        text = self.text.strip()
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        if not text:
            raise PhraseMatchError("there is nothing to search for.", "Type it into the box.")
        if self.by == "query" or (self.by == "terms" and looks_like_query(text)):
            also = options.get("where")
            return options | {"where": f"({text}) AND ({also})" if also else text}
        if self.by == "document" or all(map(looks_like_number, lines)):
            return options | {"like": lines}
        if self.by == "claim":
            return options | {"anchor": " ".join(lines)}
        return options | {"anchor": lines}

    @classmethod
    def of(cls, options: dict[str, Any]) -> "SearchForm":
        """The form of a logged search."""
        fields = {name: options[name] for name in Filtering.model_fields if name in options}
        anchor = options.get("anchor")
        if isinstance(anchor, str):
            fields |= {
                "by": "claim" if len(anchor.split()) > TERM_WORDS else "terms",
                "text": anchor,
            }
        elif anchor:
            fields |= {"by": "terms", "text": "\n".join(anchor)}
        elif options.get("like"):
            fields |= {"by": "document", "text": _lines(options["like"])}
        else:
            fields |= {"by": "query", "text": fields.pop("where", "")}
        fields |= {
            "top": str(options.get("top")),
            "every_member": not options.get("families", True),
        }
        return cls.model_construct(**fields)


class Marking(Filtering):
    id: str
    verdict: Literal["yes", "no", "clear"] = "clear"
    note: Text = ""
    seen: Text = ""

    def store(self, index: Index) -> None:
        index.review.mark(self.id, VERDICTS[self.verdict], self.note, seen=self.seen)


@router.get("/search")
def search_page(index: Project, entry: int | None = None) -> Response:
    """The address names a search by its entry, so that no claim gets into the browser's history."""
    form = SearchForm() if entry is None else SearchForm.of(_logged(index, entry))
    earlier = index.review.searches().to_dict("records")[::-1]
    return page("search.html", index.name, form=form, entry=entry, earlier=earlier)


@router.post("/search")
def search(index: Project, form: Annotated[SearchForm, Form()]) -> Response:
    with model_turn, Listener() as heard:
        results = index.review.search(**form.options())
    response = _results(index, results, heard.warnings)
    response.headers["HX-Push-Url"] = _entry_address(index, results)
    return response


@router.post("/search/open")
def search_and_go(
    request: Request, index: Project, form: Annotated[SearchForm, Form()]
) -> Response:
    with model_turn:
        results = index.review.search(**form.options())
    return go_to(request, _entry_address(index, results))


@router.get("/results")
def repeat_search(index: Project, entry: int) -> Response:
    with model_turn, Listener() as heard:
        results = index.search(**_logged(index, entry))
    return _results(index, results, heard.warnings)


@router.post("/document")
def document(
    index: Project,
    id: Annotated[str, Form()],
    paragraph: Annotated[int, Form()] = -1,
    sentence: Annotated[Text, Form()] = "",
    marks: Annotated[list[int], Form()] = [],  # noqa: B006 (FastAPI copies it)
) -> Response:
    """`marks` are the starts and ends of words in that sentence of that paragraph."""
    opened, spans = index.review.document(id), []
    if 0 <= paragraph < len(opened.paragraphs):
        offset = opened.paragraphs[paragraph].text.find(sentence)
        cuts = [offset + cut for cut in marks] if offset >= 0 else []
        spans = list(zip(cuts[::2], cuts[1::2], strict=False))
    mark = _marks(index).get(opened.id)
    return page(
        "document.html", index.name, document=opened, mark=mark, place=paragraph, spans=spans
    )


@router.post("/mark")
def mark(index: Project, form: Annotated[Marking, Form()]) -> Response:
    form.store(index)
    return page("marked.html", index.name, id=form.id, mark=_marks(index).get(form.id))


@router.post("/note")
def note(index: Project, form: Annotated[Marking, Form()]) -> Response:
    index.review.note(form.id, form.note, seen=form.seen)
    stored = _marks(index).get(form.id, {"note": ""})["note"]
    return page("saved.html", index.name, field="note", stored=stored, typed=form.note)


@router.get("/query")
def query_page(index: Project) -> Response:
    return _concepts("query.html", index)


@router.post("/query")
def change_query(
    index: Project,
    action: Annotated[Literal["add", "tick", "untick", "remove"], Form()],
    concept: Annotated[str, Form()] = "",
    wording: Annotated[str, Form()] = "",
) -> Response:
    concepts = index.review.concepts
    if action == "add":
        with model_turn:
            concepts.add(concept)
    elif action == "remove":
        concepts.remove(concept)
    else:
        concepts.tick(concept, wording, action == "tick")
    return _concepts("concepts.html", index)


@router.get("/screen")
def screen_page(index: Project, id: str = "") -> Response:
    form = Filtering.model_validate(index.review.scope())
    return page("screen.html", index.name, form=form, id=id)


@router.post("/screen/filters")
def change_scope(index: Project, form: Annotated[Filtering, Form()]) -> Response:
    index.review.set_scope(**form.filters())
    return _screening(index)


@router.get("/screen/next")
def screen_document(index: Project, id: str = "") -> Response:
    return _screening(index, id)


@router.post("/screen")
def screen(index: Project, form: Annotated[Marking, Form()]) -> Response:
    form.store(index)
    return _screening(index, form.id if form.verdict == "clear" else "")


def _screening(index: Index, id: str = "") -> Response:
    """The document with that id, or else the next."""
    queue, marks = index.next(QUEUED, **index.review.scope()), _marks(index)
    judged = [mark for mark in marks.values() if mark["relevant"] is not None]
    verdicts = [mark["relevant"] for mark in judged]
    id = id or next(iter(queue["id"]), "")
    opened = index.review.document(id) if id else None
    return page(
        "screening.html",
        index.name,
        document=opened,
        mark=marks.get(opened.id) if opened else None,
        queue=queue.to_dict("records"),
        unread=queue.attrs["unread"],
        latest=judged[: -QUEUED - 1 : -1],
        found=list(accumulate(verdicts, initial=0)),
        dry_run=len(list(takewhile(lambda is_relevant: not is_relevant, reversed(verdicts)))),
    )


def _results(index: Index, results: pd.DataFrame, warnings: list[str]) -> Response:
    documents: dict[str, list[dict[Any, Any]]] = {}
    for row in results.to_dict("records"):  # a document has a row for each term
        cuts = [int(cut) for span in row["marks"] for cut in span]
        place = {"paragraph": int(row["paragraph"]), "sentence": row["sentence"], "marks": cuts}
        documents.setdefault(row["id"], []).append(row | {"place": {"id": row["id"], **place}})
    count = results.attrs.get("count", len(documents))
    marks = _marks(index)
    return page(
        "results.html", index.name, documents=documents, count=count, marks=marks, warnings=warnings
    )


def _concepts(template: str, index: Index) -> Response:
    table = index.review.concepts.table()
    concepts = {
        name: rows.to_dict("records") for name, rows in table.groupby("concept", sort=False)
    }
    return page(template, index.name, concepts=concepts, query=table.attrs)


def _marks(index: Index) -> dict[str, dict[Any, Any]]:
    return {mark["id"]: mark for mark in index.review.marks().to_dict("records")}


def _logged(index: Index, entry: int) -> dict[str, Any]:
    searches = index.review.searches().set_index("entry")
    if entry not in searches.index:
        raise PhraseMatchError(f"the log has no search {entry}.", "Search again.")
    return dict(searches["options"][entry])


def _entry_address(index: Index, results: pd.DataFrame) -> str:
    return f"{address(index.name)}/search?entry={results.attrs['entry']}"


def _lines(texts: str | Sequence[str]) -> str:
    return texts if isinstance(texts, str) else "\n".join(texts)
