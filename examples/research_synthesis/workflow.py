import re
from dataclasses import dataclass

from openprogram.agentic_programming import agentic_function, conditional, for_each, llm
from openprogram.tools import find_passages, read_pages, write_file

from .helpers.quotes import has_numbers_of, page_of
from .helpers.report import Evidence, render

CHARACTERS = 7000
FINDINGS_AT_ONCE = 25


@dataclass
class Finding:
    quote: str
    claim: str


@dataclass
class Statement:
    findings: list[int]
    text: str


@agentic_function
def research_synthesis(task: str, papers: list[dict], output_dir: str) -> str:
    """Answer the question `task` from `papers` in `output_dir`/report.md, and return that path."""
    folder = output_dir.rstrip("/") or "."
    read = for_each(papers, lambda paper: (paper, *evidence_in(task, paper.get("path") or saved(paper, folder))))
    evidence = [one for _, found, _ in read for one in found]
    groups = [evidence[start : start + FINDINGS_AT_ONCE] for start in range(0, len(evidence), FINDINGS_AT_ONCE)]
    answer = [statement for group in groups for statement in statements(task, group)]
    write_file(f"{folder}/report.md", render(task, answer, read))
    return f"{folder}/report.md"


def saved(paper: dict, folder: str) -> str:
    """A paper from a search has no file. Its abstract gets one, so that the reader can check the citation."""
    name = re.sub(r"[^\w.]+", "_", paper["url"].rpartition("/abs/")[2])
    path = f"{folder}/sources/{name}.txt"
    write_file(path, f"{paper['title']}\n\n{paper['summary']}\n")
    return path


def evidence_in(question: str, path: str) -> tuple[list[Evidence], int]:
    """The paper's findings that pass the checks, and how many do not. Python finds their pages."""
    pages = read_pages(path)
    text = "\n\n".join(pages)
    if len(text) > CHARACTERS:
        passages = find_passages(question, re.sub(r"[*?\[{]", r"[\g<0>]", path), limit=5)
        text = "\n\n[...]\n\n".join([text[: CHARACTERS - 5000], *(passage.text for passage in passages)])
    prompt = (
        f"{text}\n\nQuestion: {question}\n\nGive up to four findings in this text that help to answer the question, or "
        "none. For each, copy one sentence exactly as `quote`, and say briefly what it shows as `claim`."
    )
    findings = llm(prompt, output=list[Finding])
    if missing := [finding.quote for finding in findings if not page_of(finding.quote, pages)]:
        findings = llm(f"{prompt}\n\nThese are not in the text word for word: {missing}", output=list[Finding])
    located = [Evidence(one.claim, one.quote, path, page) for one in findings if (page := page_of(one.quote, pages))]
    evidence = [one for one in located if is_supported(one.claim, [one])]
    return evidence, len(findings) - len(evidence)


def statements(question: str, evidence: list[Evidence]) -> list[tuple[str, list[Evidence]]]:
    numbered = dict(enumerate(evidence, 1))
    listed = "\n".join(f"{number}. {one.claim}" for number, one in numbered.items())
    proposed = llm(
        f"Findings:\n{listed}\n\nQuestion: {question}\n\nAnswer in up to five statements, from these findings alone. "
        "Say where they disagree. For each statement, give the numbers of its `findings`, and then its `text`.",
        output=list[Statement],
    )
    cited = [(one.text, [numbered[n] for n in one.findings]) for one in proposed if numbered.keys() >= {*one.findings}]
    return [(text, sources) for text, sources in cited if sources and is_supported(text, sources)]


def is_supported(claim: str, evidence: list[Evidence]) -> bool:
    quotes = "\n".join(one.quote for one in evidence)
    return has_numbers_of(claim, quotes) and conditional(
        f"The text supports this claim: {claim}", quotes, if_true=lambda: True, if_false=lambda: False
    )
