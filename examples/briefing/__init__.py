from .workflow import briefing

__all__ = ["briefing"]
