from .workflow import research_synthesis

__all__ = ["research_synthesis"]
