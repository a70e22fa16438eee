"""The report, as Markdown."""

import re
from dataclasses import dataclass


@dataclass
class Evidence:
    claim: str
    quote: str
    path: str
    page: int

    @property
    def citation(self) -> str:
        return f"{plain(self.path)}, p. {self.page}"


def plain(text: str) -> str:
    """One line, in which a paper's words cannot become a link, a picture or HTML."""
    return re.sub(r"([\\`*\[\]<>])", r"\\\1", " ".join(text.split()))


def render(
    question: str, answer: list[tuple[str, list[Evidence]]], read: list[tuple[dict, list[Evidence], int]]
) -> str:
    """`answer` pairs statements with evidence. `read` has each paper, its evidence, and its count of failed claims."""
    lines = [f"# {plain(question)}", ""]
    for statement, evidence in answer:
        lines += [f"{plain(statement)} ({'; '.join(dict.fromkeys(one.citation for one in evidence))})", ""]
    if not any(evidence for _, evidence, _ in read):
        lines += ["No paper gave evidence that passed the checks.", ""]
    for paper, evidence, failed in read:
        source = f"Abstract of {plain(paper['url'])}" if "url" in paper else plain(paper["path"])
        lines += [f"## {plain(paper['title'])}", "", source, ""]
        lines += [f'- {plain(one.claim)} "{plain(one.quote)}" ({one.citation})' for one in evidence]
        if failed:
            lines.append(f"- Claims left out, since the paper's words did not bear them out: {failed}.")
        elif not evidence:
            lines.append("- Nothing on the question was found in it.")
        lines.append("")
    return "\n".join(lines)
