import re
import threading
import time
from urllib.parse import urlencode
from xml.etree import ElementTree

from openprogram.agentic_programming import agentic_function, for_each, llm
from openprogram.tools import http_request, list_files, read_pages

ARXIV = "https://export.arxiv.org/api/query"
SUMMARY_CHARACTERS = 2500
PAGE_SIZE = 100
PAUSE_SECONDS = 3
ARXIV_TURN = threading.Lock()

last_request: dict[str, float] = {}


@agentic_function
def paper_search(task: str, year_from: int = 2020, folder: str = "", limit: int = 20, api: str = ARXIV) -> list[dict]:
    """Find papers on the question `task`: every PDF in `folder`, or else up to `limit` from arXiv since `year_from`."""
    papers = in_folder(folder) if folder else on_arxiv(task, year_from, limit, api)
    return [{"question": task, **paper} for paper in papers]


def in_folder(folder: str) -> list[dict]:
    paths = [path for path in list_files(folder) if path.lower().endswith(".pdf")]
    if not paths:
        raise FileNotFoundError(f"There is no PDF in {folder}")

    def describe(path: str) -> dict:
        start = "\n".join(read_pages(path)).strip()[:SUMMARY_CHARACTERS]
        return {"title": start.partition("\n")[0][:200], "summary": start, "path": path}

    return [paper for paper in for_each(paths, describe, keep_going=True) if paper]


def on_arxiv(question: str, year_from: int, limit: int, api: str) -> list[dict]:
    phrases = llm(
        f"Question: {question}\n\nGive two to four English phrases, of two or three words each, that the abstracts of "
        "papers on this question would contain.",
        output=list[str],
    )
    words = [" ".join(re.findall(r"\w+", phrase)) for phrase in phrases]  # the rest may be the query's own syntax
    terms = " OR ".join(f'all:"{phrase}"' for phrase in words if phrase)
    if not terms:
        raise ValueError(f"The model gave no words to search for: {phrases!r}")
    search = f"({terms}) AND submittedDate:[{year_from}01010000 TO 209912312359]"
    papers: dict[str, dict] = {}
    start = 0
    while start < limit:
        size = min(limit - start, PAGE_SIZE)
        feed = feed_for(api, {"search_query": search, "max_results": size} | ({"start": start} if start else {}))
        page = [paper_of(entry) for entry in feed.iterfind("{*}entry")]
        papers |= {paper["url"]: paper for paper in page}
        start += len(page)
        total = int(feed.findtext("{*}totalResults") or (limit if len(page) == size else start))
        if start >= total:
            break
        if not page:
            raise ConnectionError(f"{api} has {total} results, but gave none after the first {start}")
    return list(papers.values())[:limit]


def feed_for(api: str, query: dict) -> ElementTree.Element:
    with ARXIV_TURN:  # it asks for one request at a time, and one in three seconds
        time.sleep(max(0, last_request.get(api, -PAUSE_SECONDS) + PAUSE_SECONDS - time.monotonic()))
        try:
            response = http_request("GET", f"{api}?{urlencode(query)}")
        finally:
            last_request[api] = time.monotonic()
    if response.status != 200:
        raise ConnectionError(f"{api} answered with status {response.status}: {response.text[:200]}")
    feed = ElementTree.fromstring(response.text)
    if not feed.tag.endswith("}feed"):
        raise ValueError(f"{api} did not answer with an Atom feed: {response.text[:200]}")
    return feed


def paper_of(entry: ElementTree.Element) -> dict:
    def text(tag: str) -> str:
        return " ".join(entry.findtext(f"{{*}}{tag}", "").split())

    if "/api/errors" in text("id"):
        raise ValueError(f"arXiv refused the search: {text('summary')}")
    return {"title": text("title"), "summary": text("summary"), "url": text("id"), "year": int(text("published")[:4])}
