"""Connecting to Temporal, and queueing a run there. Temporal is told the run's id and nothing else."""

import asyncio
import functools
import logging
import re
from datetime import timedelta

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.envconfig import ClientConfig
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig
from temporalio.service import RPCError, RPCStatusCode

from openprogram.core.settings import machine_setting
from openprogram.errors import Refused

WORKFLOW = "openprogram-run"

_CONNECT_SECONDS = 5
_START_SECONDS = 10
_ADDRESS = re.compile(r"([\w.-]+|\[[\da-fA-F:.]+\]):\d{1,5}")
_DENIED = (RPCStatusCode.UNAUTHENTICATED, RPCStatusCode.PERMISSION_DENIED)


def task_queue(identity: str) -> str:
    """One for each journal, so that a worker never gets a run that it cannot read."""
    return f"openprogram-{identity}"


@functools.cache
def _runtime(logs: bool) -> Runtime:
    """Keep the library's own log out of a command's output."""
    forwarding = LogForwardingConfig(
        logging.getLogger("temporalio"),
        append_target_to_name=False,
        prepend_target_on_message=False,
        append_log_fields_to_message=False,
    )
    config = LoggingConfig(LoggingConfig.default.filter, forwarding) if logs else None
    return Runtime(telemetry=TelemetryConfig(logging=config))


async def connect(*, logs: bool = False) -> Client:
    """The namespace, TLS and API key come from Temporal's own `TEMPORAL_*` variables."""
    address = str(machine_setting("temporal_address") or "").strip()
    if not _ADDRESS.fullmatch(address):
        raise Refused("A cluster needs its Temporal. Set OPENPROGRAM_TEMPORAL_ADDRESS to HOST:PORT, with no scheme")
    try:
        options = ClientConfig.load_client_connect_config(disable_file=True)
    except (OSError, RuntimeError, ValueError) as error:
        raise Refused(f"A TEMPORAL_TLS_* variable cannot be used: {error}") from None
    options["target_host"] = address
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            client = await Client.connect(**options, runtime=_runtime(logs))
            await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=client.namespace))
    except (RPCError, RuntimeError, ValueError, TimeoutError) as error:
        raise _refusal(address, options.get("api_key"), error) from None
    return client


async def start(client: Client, identity: str, run_id: str) -> None:
    queue = task_queue(identity)
    try:
        async with asyncio.timeout(_START_SECONDS):
            await client.start_workflow(
                WORKFLOW,
                run_id,
                id=f"{queue}/{run_id}",
                task_queue=queue,
                id_conflict_policy=WorkflowIDConflictPolicy.TERMINATE_EXISTING,  # one from before a cancel
                task_timeout=timedelta(seconds=5),
            )
    except (RPCError, TimeoutError) as error:
        raise _refusal(client.service_client.config.target_host, client.api_key, error) from None


def _refusal(address: str, key: str | None, error: Exception) -> Refused:
    status = error.status if isinstance(error, RPCError) else None
    text = str(error).replace(key, "***") if key else str(error)
    # A failure to connect comes as nested Rust values, with the readable cause in the innermost string.
    quoted = re.findall(r'(?:message|error): "([^"]+)"|(InvalidCertificate\(\w+|InvalidMessage\(\w+)', text)
    cause = text[:300] or "it did not answer in time"
    if quoted:
        cause = "".join(quoted[-1]).replace("(", ": ")
    if status == RPCStatusCode.NOT_FOUND:
        advice = "Check TEMPORAL_NAMESPACE"
    elif status in _DENIED:
        advice = "Check TEMPORAL_API_KEY and TEMPORAL_NAMESPACE"
    else:
        advice = "Check the server, OPENPROGRAM_TEMPORAL_ADDRESS, and any TEMPORAL_TLS* or TEMPORAL_API_KEY"
    return Refused(f"Temporal at {address} cannot be used: {cause.rstrip('.')}. {advice}")
