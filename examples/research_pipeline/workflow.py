from workflows.paper_screening import paper_screening
from workflows.paper_search import paper_search
from workflows.research_synthesis import research_synthesis

from openprogram.agentic_programming import agentic_function


@agentic_function
def research_pipeline(
    task: str,
    output_dir: str,
    folder: str = "",
    year_from: int = 2025,
    criteria: str = "",
    api: str = "https://export.arxiv.org/api/query",
) -> str:
    """Review the papers on the question `task`: the PDFs in `folder`, or else those on arXiv since `year_from`."""
    papers = paper_search(task, year_from=year_from, folder=folder, api=api)
    selected = paper_screening(papers, criteria)
    report = research_synthesis(task, selected, output_dir)
    left_out = [f"Screened out: {paper.get('path') or paper['title']}" for paper in papers if paper not in selected]
    return "\n".join([f"Wrote {report} from {len(selected)} of {len(papers)} papers.", *left_out])
