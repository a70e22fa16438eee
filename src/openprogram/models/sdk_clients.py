"""Pydantic AI's model for each prefix, with our address and key. Each SDK is imported only for its own prefix."""

import functools
import os
import warnings
from typing import Any

import httpx2
from pydantic_ai.models import Model, infer_model
from pydantic_ai.providers import Provider, infer_provider_class

from openprogram.models.endpoints import Endpoint, header_variables
from openprogram.models.http import client_options

OPENAI_FAMILIES = ("openai", "azure", "deepseek", "openrouter")
_NO_KEY = "none"  # an SDK that is given no key would send the one in the environment


def sdk_model(endpoint: Endpoint) -> Model:
    return _model(endpoint, os.getpid())  # a fork must not share its parent's connections


@functools.lru_cache(maxsize=64)
def _model(endpoint: Endpoint, process: int) -> Model:
    family = endpoint.family
    if family in OPENAI_FAMILIES:
        provider = _openai(endpoint)
    elif family == "anthropic":
        provider = _anthropic(endpoint)
    elif family == "bedrock":
        provider = _bedrock(endpoint)
    else:
        provider = _other(endpoint)
    prefix = "azure-responses" if family == "azure" else family
    return infer_model(f"{prefix}:{endpoint.model}", lambda _: provider)


def _openai(endpoint: Endpoint) -> Provider[Any]:
    import openai

    url = endpoint.url
    key = endpoint.key or _NO_KEY
    if endpoint.family == "azure":
        url = f"{url.partition('/openai/')[0].removesuffix('/openai')}/openai/v1"
    headers: dict[str, Any] = {}
    if endpoint.family != "openai" or not endpoint.from_environment:
        headers = dict.fromkeys(header_variables("OPENAI"), openai.Omit()) | {"Authorization": f"Bearer {key}"}
    client = openai.AsyncOpenAI(
        base_url=url, api_key=key, admin_api_key="", default_headers=headers, http_client=_http_client(endpoint)
    )
    return _provider(endpoint, openai_client=client)


def _anthropic(endpoint: Endpoint) -> Provider[Any]:
    import anthropic
    from pydantic_ai.models.anthropic import AnthropicStaleThinkingBlockWarning

    # Trimming an agent's conversation invalidates its thinking blocks. The library recovers, and warns each time.
    warnings.filterwarnings("ignore", category=AnthropicStaleThinkingBlockWarning)
    key = endpoint.key or _NO_KEY
    headers: dict[str, Any] = {}
    if not endpoint.from_environment:
        headers = dict.fromkeys(header_variables("ANTHROPIC"), anthropic.Omit()) | {"X-Api-Key": key}
    client = anthropic.AsyncAnthropic(
        base_url=endpoint.url, api_key=key, default_headers=headers, http_client=_http_client(endpoint)
    )
    return _provider(endpoint, anthropic_client=client)


def _bedrock(endpoint: Endpoint) -> Provider[Any]:
    region = os.environ.get("AWS_REGION") or None  # boto3 itself reads only AWS_DEFAULT_REGION and the profile
    provider = _provider(endpoint, api_key=endpoint.key or None, base_url=endpoint.url or None, region_name=region)
    # `max_retries` does not reach boto3. The first answer to this event decides whether it tries again.
    provider.client.meta.events.register_first("needs-retry.bedrock-runtime", lambda **_: False)
    return provider


def _other(endpoint: Endpoint) -> Provider[Any]:
    client: Any
    if endpoint.family == "groq":
        import httpx  # its SDK takes only the older library

        client = httpx.AsyncClient(**client_options(endpoint))
    else:
        client = _http_client(endpoint)
    return _provider(endpoint, api_key=endpoint.key or _NO_KEY, base_url=endpoint.url, http_client=client)


def _provider(endpoint: Endpoint, **arguments: Any) -> Provider[Any]:
    return infer_provider_class(endpoint.family)(**arguments)


def _http_client(endpoint: Endpoint) -> httpx2.AsyncClient:
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=32)
    return httpx2.AsyncClient(**client_options(endpoint), limits=limits)
