"""The message for a feature whose extra is not installed."""

from importlib.util import find_spec

from openprogram.errors import Refused

_MODULES = {
    "local": (
        "xllamacpp",
        "gguf",
        "huggingface_hub",
        "ml_dtypes",
        "safetensors",
        "sqlglot",
        "threadpoolctl",
        "tokenizers",
    ),
    "anthropic": ("anthropic",),
    "google": ("google", "google.genai"),
    "bedrock": ("boto3",),
    "mistral": ("mistralai",),
    "groq": ("groq",),
    "mcp": ("mcp",),
    "ui": ("starlette", "uvicorn", "jinja2"),
    "cluster": ("temporalio", "psycopg"),
}


def require_extra(extra: str, feature: str) -> None:
    """Refuse, naming the command that helps, unless the extra's modules can be imported. Imports nothing."""
    if not all(find_spec(module) for module in _MODULES[extra]):
        raise Refused(needs_extra(extra, feature))


def needs_extra(extra: str, feature: str) -> str:
    return f"{feature} needs the {extra!r} extra. In a checkout of OpenProgram: pip install '.[{extra}]'"
