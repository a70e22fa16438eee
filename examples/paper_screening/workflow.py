from openprogram.agentic_programming import agentic_function, conditional, for_each


@agentic_function
def paper_screening(task: list[dict], criteria: str = "") -> list[dict]:
    """Keep the papers in `task`, from `paper_search`, that bear on their question and meet `criteria`."""

    def holds(condition: str, paper: dict) -> bool:
        context = f"Title: {paper['title']}\n\n{paper['summary']}"
        return conditional(condition, context, if_true=lambda: True, if_false=lambda: False)

    def is_kept(paper: dict) -> bool:
        is_relevant = holds(f"This paper is on the subject of the question: {paper['question']}", paper)
        return is_relevant and (not criteria or holds(criteria, paper))

    return [paper for paper, kept in zip(task, for_each(task, is_kept), strict=True) if kept]
