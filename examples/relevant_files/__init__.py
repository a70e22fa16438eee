from .workflow import relevant_files

__all__ = ["relevant_files"]
