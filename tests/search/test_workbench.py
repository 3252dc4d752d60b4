import http.server
import re
import shutil
import threading
from pathlib import Path

import docx
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from playwright.sync_api import expect, sync_playwright
from waiting import SECONDS, read_until, wait_until

from phrasematch import Index
from phrasematch.search.reading.exports import SAMPLE
from phrasematch.search.web.server import Access
from phrasematch.search.web.workbench import app
from phrasematch.search.web.workbench.projects import Projects

ADDRESS = "http://127.0.0.1:8642"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
MARKUP = "<img src=x onerror=alert(1)>"
DOSING = "XX1000003A1"


@pytest.fixture
def projects():
    return Projects(model="pretrained-fast")


@pytest.fixture
def web(projects):
    """Sends what a browser sends from one of our pages."""
    workbench = app.build_workbench(projects, Access(None, True, frozenset()).refusal)
    headers = {"Origin": ADDRESS, "Sec-Fetch-Site": "same-origin"}
    return TestClient(workbench, ADDRESS, headers=headers, follow_redirects=False)


def uploaded(web, projects, name, content):
    """The project's page, once the file has been read."""
    answer = web.post("/projects", files={"files": (name, content)})
    wait_until(lambda: all(upload.is_finished for upload in projects.uploads.values()))
    return web.get(answer.headers["location"])


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://127.0.0.1:9000"},
        {"Origin": "null"},
        {"Host": "rebound.example:8642", "Origin": "http://rebound.example:8642"},
    ],
)
def test_another_site_can_neither_read_nor_write(web, projects, headers):
    assert web.get("/").status_code == 200
    assert web.get("/", headers=headers).status_code == 403
    assert web.post("/sample", headers=headers).status_code == 403
    assert not projects.uploads


def test_a_write_must_name_its_origin_and_no_page_may_be_framed(web):
    del web.headers["Origin"], web.headers["Sec-Fetch-Site"]
    assert web.post("/sample").status_code == 403
    assert "frame-ancestors 'none'" in web.get("/").headers["content-security-policy"]


def test_an_upload_beyond_the_stated_limit_is_refused(web, projects, monkeypatch):
    assert "Up to 500 MB and 1,000 files" in web.get("/").text
    monkeypatch.setattr(app, "UPLOAD_BYTES", 1_000)
    answer = web.post("/projects", files={"files": ("big.csv", b"x" * 2_000)})
    assert (answer.status_code, projects.uploads) == (413, {})
    assert "1,000 bytes" in answer.text


def test_a_file_that_cannot_be_read_is_named_and_leaves_nothing(web, projects):
    page = uploaded(web, projects, "../../scan.pdf", b"no PDF at all").text
    assert "Could not read scan.pdf" in page and "Try other files" in page
    assert "phrasematch-" not in page
    assert not projects.uploads["scan"].folder.exists()
    assert projects.listed() == []


@pytest.mark.parametrize("path", ["/projects/absent/search", "/projects/%2E%2E/search", "/nothing"])
def test_a_wrong_address_leads_back_to_the_projects(web, path):
    answer = web.get(path)
    assert answer.is_client_error and "Back to the projects" in answer.text


def test_what_a_file_holds_stays_text(downloads, web, projects):
    row = {"id": f"'{MARKUP}", "title": MARKUP, "abstract": f"A pump has {MARKUP}."}
    export = pd.DataFrame([row | {"link": "javascript:alert(1)"}]).to_csv(index=False)
    pages = [uploaded(web, projects, "export.csv", export)]
    base, named = "/projects/export", {"id": row["id"]}
    pages += [
        web.post(f"{base}/search", data={"by": "query", "text": "pump"}),
        web.post(f"{base}/mark", data=named | {"verdict": "yes", "note": f"</textarea>{MARKUP}"}),
        web.post(f"{base}/document", data=named),
        web.post(f"{base}/query", data={"action": "tick", "concept": MARKUP, "wording": MARKUP}),
        web.get(f"{base}/screen/next", params=named),
        web.get(f"{base}/report"),
    ]
    for page in pages:
        assert page.status_code == 200, page.text
        assert "&lt;img" in page.text and "<img" not in page.text
        assert "javascript:" not in page.text
    assert uploaded(web, projects, "export.csv", export).url.path == "/projects/export-2"


@pytest.fixture
def browser(needs, monkeypatch):
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    needs(path, "Chromium")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    expect.set_options(timeout=SECONDS * 1000)
    with sync_playwright() as driver:
        launched = driver.chromium.launch(executable_path=path, args=QUIET)
        context = launched.new_context(permissions=["clipboard-read", "clipboard-write"])
        context.set_default_timeout(SECONDS * 1000)
        yield context
    expect.set_options(timeout=None)


@pytest.fixture
def start(spawn):
    def started():
        process = spawn("app", "--no-browser", "--port", 0, "--model", "pretrained-fast")
        return process, re.search(r"http://\S+", read_until(process, "http://"))[0]

    return started


def wait_for_answers(page):
    page.wait_for_load_state()
    expect(page.locator(".htmx-request")).to_have_count(0)


def click(element):
    """Only on a page at rest, or the click may land on a part that is about to be replaced."""
    wait_for_answers(element.page)
    element.click()
    wait_for_answers(element.page)


def step(page, name):
    click(page.get_by_role("navigation", name="Steps").get_by_role("link", name=name))


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def downloaded(page, link):
    with page.expect_download() as download:
        page.get_by_role("link", name=link).click()
    download.value.save_as(download.value.suggested_filename)
    return Path(download.value.suggested_filename)


@pytest.mark.slow
@pytest.mark.sweep
def test_the_whole_job_in_a_browser(downloads, browser, start):
    process, address = start()
    page, fetched, problems = browser.new_page(), [], []
    page.on("request", lambda request: fetched.append(request.url))
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", problems.append)
    page.goto(address)
    page.get_by_label("Name of the project").fill("my pumps")
    page.locator("input[type=file]").set_input_files(SAMPLE)
    expect(page.get_by_role("heading", name="10 documents")).to_be_visible()

    click(page.get_by_role("link", name="Next: search them"))
    page.get_by_label("What to search for").fill("warning light")
    page.keyboard.press("Enter")
    expect(page.locator(".result").first).to_contain_text(DOSING)
    expect(page.locator("#reader .place mark").first).to_contain_text("warning light")
    assert "warning" not in page.url
    wait_for_answers(page)
    page.keyboard.press("r")
    expect(page.locator(".result").first).to_contain_text("Relevant")
    wait_for_answers(page)
    page.keyboard.press("c")
    page.keyboard.type("the closest")
    expect(page.locator(".saved")).to_have_text("Saved")

    step(page, "Query")
    page.get_by_label("Concept", exact=True).fill("check valve")
    page.keyboard.press("Enter")
    expect(page.get_by_text("The query finds 1 document here")).to_be_visible()
    click(page.get_by_role("checkbox", name="one-way valve", exact=True))
    expect(page.get_by_text("The query finds 3 documents here")).to_be_visible()
    click(button(page, "Copy for Espacenet"))
    expect(page.get_by_text("Copied")).to_be_visible()
    assert 'ctxt="one-way valves"' in page.evaluate("navigator.clipboard.readText()")
    click(button(page, "Show them"))
    expect(page.locator(".result")).to_have_count(3)

    step(page, "Screen")
    expect(page.locator(".figures")).to_contain_text("1 read")
    expect(page.locator(".head h2")).to_contain_text("pump")
    other_tab = browser.new_page()
    other_tab.goto(page.url)
    other_tab.get_by_label("Note").fill("from the other tab")
    expect(other_tab.locator(".saved")).to_have_text("Saved")
    for read, key in enumerate("rn", 2):
        page.keyboard.press(key)
        expect(page.locator(".figures")).to_contain_text(f"{read} read")
        wait_for_answers(page)
    assert len(page.locator(".curve polyline").get_attribute("points").split()) == 4

    step(page, "Chart")
    claim = "1. A pump comprising: a rubber diaphragm that closes a chamber; and a warning light."
    page.locator("textarea").fill(claim)
    click(button(page, "Chart it"))
    expect(page.locator(".matrix thead th")).to_have_count(3)
    click(page.get_by_role("button", name="1[a]"))
    click(button(page, "that"))
    click(page.get_by_role("button", name="1[b] that closes"))
    click(button(page, "Join with 1[c]"))
    expect(page.get_by_role("button", name="chamber; and a warning light")).to_be_visible()
    click(page.locator("#cell-1-1"))
    click(button(page, "Reject").first)
    expect(page.locator(".passage.rejected")).to_be_visible()
    click(page.locator("#cell-1-2"))
    expect(page.locator("#cell h2")).to_contain_text("1[a]")
    click(button(page, "Accept").first)
    expect(page.locator("#cell-1-2")).to_contain_text("accepted")
    click(page.get_by_text("Choose another passage"))
    click(button(page, "Cite").first)
    expect(page.locator(".passage.chosen")).to_contain_text("Dosing pump that reports a leak")
    page.get_by_label("Comment").fill("Rubber is named outright.")
    expect(page.locator(".saved")).to_have_text("Saved")
    assert not problems
    assert all(url.startswith(address) for url in fetched)

    process.kill()
    process.wait()
    page.locator("#cell-1-1").click()
    expect(page.get_by_role("alert")).to_contain_text("has stopped")
    page.goto(start()[1])
    page.get_by_role("link", name="my-pumps").click()
    step(page, "Report")
    tables = docx.Document(downloaded(page, "Word")).tables
    sheets = pd.read_excel(downloaded(page, "Excel"), None, engine="openpyxl")
    for text in (
        " ".join(cell.text for table in tables for row in table.rows for cell in row.cells),
        " ".join(sheet.to_csv() for sheet in sheets.values()),
        downloaded(page, "Web page").read_text("utf-8"),
    ):
        assert "Rubber is named outright." in text and "rejected" in text.lower()
        assert "that closes a chamber; and a warning light" in text
    report = pd.read_excel(downloaded(page, "Download the workbook"), None, engine="openpyxl")
    assert report["Documents"].relevant.tolist() == ["yes", "yes", "no"]
    assert report["Documents"].note[:2].tolist() == ["the closest", "from the other tab"]
    assert len(report["Searches"]) == 2


@pytest.mark.slow
@pytest.mark.sweep
def test_a_page_on_another_port_gets_nothing_in_a_browser(downloads, browser, start):
    index, address = Index.build("sample", "patents"), start()[1]
    Path("other.html").write_text("<p>Another site</p>")
    other = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
    with other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page = browser.new_page()
        page.goto(f"http://127.0.0.1:{other.server_port}/other.html")
        other.shutdown()
    send = """([url, mode]) => fetch(url, {
        method: "POST", mode, body: new URLSearchParams({id: "XX1000003A1", verdict: "yes"}),
    }).then(() => "answered", () => "refused")"""
    url = f"{address}/projects/patents/mark"
    assert [page.evaluate(send, [url, mode]) for mode in ("cors", "no-cors")] == ["refused"] * 2
    assert index.review.marks().empty
    page.goto(address)
    assert page.evaluate(send, [url, "cors"]) == "answered"
    assert index.review.relevant() == [DOSING]
