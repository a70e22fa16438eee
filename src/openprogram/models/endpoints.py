"""Where a hosted model is served and with which key, from the environment and `config.toml`."""

import contextlib
import ipaddress
import json
import math
import os
import re
from dataclasses import dataclass, field
from urllib.parse import quote, urlsplit

from openprogram.core.extras import require_extra
from openprogram.core.model_config import ModelEntry, Price, configured
from openprogram.core.network import without_proxy_passwords
from openprogram.errors import Refused

STALL_VARIABLE = "OPENPROGRAM_STALL_TIMEOUT"
_SHORTEST_REAL_KEY = 20  # a shorter one stands in for a key, and may be a word that a reply needs


@dataclass(frozen=True)
class Service:
    """One prefix. `example` is a current model to suggest, and `extra` the one that installs its SDK."""

    url: str
    url_variable: str
    key_variables: tuple[str, ...]
    example: str = "NAME"
    extra: str = ""
    context_tokens: int = 128_000


SERVICES = {
    "openai": Service("https://api.openai.com/v1", "OPENAI_BASE_URL", ("OPENAI_API_KEY",), "gpt-6-luna"),
    "anthropic": Service(
        url="https://api.anthropic.com",
        url_variable="ANTHROPIC_BASE_URL",
        key_variables=("ANTHROPIC_API_KEY",),
        example="claude-sonnet-5-5",
        extra="anthropic",
        context_tokens=200_000,
    ),
    "google": Service(
        url="https://generativelanguage.googleapis.com",
        url_variable="GOOGLE_GEMINI_BASE_URL",
        key_variables=("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        example="gemini-3.8-flash",
        extra="google",
    ),
    "azure": Service("", "AZURE_OPENAI_ENDPOINT", ("AZURE_OPENAI_API_KEY",), "DEPLOYMENT"),
    "bedrock": Service("", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME", ("AWS_BEARER_TOKEN_BEDROCK",), extra="bedrock"),
    "openrouter": Service(
        "https://openrouter.ai/api/v1", "OPENROUTER_BASE_URL", ("OPENROUTER_API_KEY",), "openai/gpt-6-luna"
    ),
    "deepseek": Service("https://api.deepseek.com", "DEEPSEEK_BASE_URL", ("DEEPSEEK_API_KEY",), "deepseek-flash"),
    "mistral": Service(
        "https://api.mistral.ai", "MISTRAL_BASE_URL", ("MISTRAL_API_KEY",), "mistral-medium-latest", "mistral"
    ),
    "groq": Service("https://api.groq.com", "GROQ_BASE_URL", ("GROQ_API_KEY",), "openai/gpt-oss-120b", "groq"),
    "ollama": Service("", "OLLAMA_HOST", (), context_tokens=4096),
}


@dataclass(frozen=True)
class Endpoint:
    """One model at one address. `url_source` and `key_variable` tell the user what to correct.

    `context_tokens` and `stall_seconds` are None unless the user set them. `from_environment` says that the address
    is the one that the provider's variables are meant for.
    """

    family: str
    model: str
    url: str = field(repr=False)
    url_source: str
    key: str = field(repr=False)
    key_variable: str
    from_environment: bool
    context_tokens: int | None
    stall_seconds: float | None
    price: Price | None

    @property
    def name(self) -> str:
        return f"{self.family}:{self.model}"

    @property
    def service(self) -> Service:
        return SERVICES[self.family]

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc.rpartition("@")[2] or self.family

    @property
    def is_on_this_machine(self) -> bool:
        try:
            host = (urlsplit(self.url).hostname or "").rstrip(".")
            if host == "localhost" or host.endswith(".localhost"):
                return True
            address = ipaddress.ip_address(host)
        except ValueError:
            return False
        return address.is_loopback or address.is_unspecified

    def check(self) -> None:
        if self.service.extra:
            require_extra(self.service.extra, self.name)
        if self.key_variable and not self.key:
            raise Refused(f"{self.name} needs a key. Set {self.key_variable} (to any word, if your server needs none).")
        if not re.fullmatch(r"[ -~]*", self.key):
            raise Refused(f"{self.key_variable} holds a line break or a character that no key has. Copy the key again.")
        if self.family == "bedrock" and not self.url:  # its SDK finds the address from the region
            return
        try:
            url = urlsplit(self.url)
            usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise Refused(f"{self.url_source} must be an address that begins with http:// or https://")

    def without_key(self, reply: str) -> str:
        return reply.replace(self.key, "[key]") if len(self.key) >= _SHORTEST_REAL_KEY else reply

    def one_line(self, said: str) -> str:
        """A server's words as one short line, with no key, password or terminal escape."""
        said = without_proxy_passwords(said)
        for form in (self.key, json.dumps(self.key)[1:-1], repr(self.key)[1:-1], quote(self.key, safe="")):
            if len(form) >= 8:
                said = said.replace(form, "[key]")
            elif form:
                said = re.sub(rf"(?<!\w){re.escape(form)}(?!\w)", "[key]", said)
        line = " ".join("".join(char if char.isprintable() else " " for char in said[:5000]).split())
        return line if len(line) <= 500 else f"{line[:500]}…"


def endpoint_of(entry: ModelEntry) -> Endpoint:
    family, _, model = entry.name.partition(":")
    if family not in SERVICES or not model:
        known = [
            "local",
            "local:FILE.gguf",
            "local:OWNER/REPO/FILE.gguf",
            *(f"{prefix}:NAME" for prefix in SERVICES),
            *configured(),
        ]
        raise Refused(f"{entry.name!r} is not a model. Use one of: {', '.join(known)}")
    service = SERVICES[family]
    usual_url = _variable(service.url_variable).rstrip("/") or service.url
    url = entry.base_url or usual_url
    from_environment = url == usual_url
    # The provider's usual key goes to no other address, unless key_env names it.
    usual_keys = service.key_variables if from_environment or url == service.url else ()
    required = usual_keys[0] if usual_keys and family != "bedrock" else ""  # AWS has other ways to sign in
    key_variable = entry.key_env or next(filter(_variable, usual_keys), required)
    context_tokens = entry.context_tokens or _number("OPENPROGRAM_CONTEXT_TOKENS", least=1000)
    if family == "ollama":
        url = _ollama_url(url)
        context_tokens = context_tokens or _number("OLLAMA_CONTEXT_LENGTH", least=0)
    return Endpoint(
        family=family,
        model=model,
        url=url,
        url_source="base_url in config.toml" if entry.base_url else service.url_variable,
        key=_variable(key_variable),
        key_variable=key_variable,
        from_environment=from_environment,
        context_tokens=int(context_tokens) if context_tokens else None,
        stall_seconds=_number(STALL_VARIABLE, least=0.1),
        price=entry.price,
    )


def key_offer() -> str:
    """A sentence that offers each provider whose key is in the environment. Empty if there is none."""
    offers = []
    for family, service in SERVICES.items():
        if variable := next(filter(_variable, service.key_variables), None):
            own_url = _variable(service.url_variable).rstrip("/")
            is_elsewhere = bool(service.url) and own_url not in ("", service.url)
            example = "NAME" if is_elsewhere else service.example
            offers.append(f"--model {family}:{example} ({variable} is set)")
    return f"With no download, you can use {' or '.join(offers)}" if offers else ""


def header_variables(prefix: str) -> dict[str, str]:
    """The headers that OpenAI's or Anthropic's SDK takes from the environment. `prefix` is OPENAI or ANTHROPIC."""
    lines = [line.partition(":") for line in _variable(f"{prefix}_CUSTOM_HEADERS").splitlines() if ":" in line]
    headers = {name.strip(): value.strip() for name, _, value in lines}
    if prefix == "OPENAI":
        named = {"OpenAI-Organization": _variable("OPENAI_ORG_ID"), "OpenAI-Project": _variable("OPENAI_PROJECT_ID")}
        headers = {name: value for name, value in named.items() if value} | headers
    return headers


def _ollama_url(host: str) -> str:
    """The address as Ollama itself reads OLLAMA_HOST."""
    url = host.removesuffix("/v1").removesuffix("/api")
    if "://" not in url:
        if not url or url.startswith(":"):
            url = f"127.0.0.1{url}"
        url = f"http://{url}"
        with contextlib.suppress(ValueError):  # `check` reports it
            parts = urlsplit(url)
            url = f"http://{parts.netloc}{'' if parts.port else ':11434'}{parts.path}"
    return url


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _number(name: str, *, least: float) -> float | None:
    text = _variable(name)
    if not text:
        return None
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not least <= number <= 1e9:
        raise Refused(f"{name} must be a number of at least {least}, not {text!r}")
    return number
