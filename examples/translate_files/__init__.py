from .workflow import translate_files

__all__ = ["translate_files"]
