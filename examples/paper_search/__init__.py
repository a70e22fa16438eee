from .workflow import paper_search

__all__ = ["paper_search"]
