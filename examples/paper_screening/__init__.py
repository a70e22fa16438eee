from .workflow import paper_screening

__all__ = ["paper_screening"]
