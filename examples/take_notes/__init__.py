from .workflow import take_notes

__all__ = ["take_notes"]
