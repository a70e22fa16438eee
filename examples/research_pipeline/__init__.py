from .workflow import research_pipeline

__all__ = ["research_pipeline"]
