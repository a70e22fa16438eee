"""`mcp`."""

from openprogram.cli.options import InCluster, RunFlags
from openprogram.core.extras import require_extra
from openprogram.core.settings import Settings


def mcp(*, flags: RunFlags | None = None, cluster: InCluster = False) -> None:
    """Offer each package as a tool to an MCP client, over stdio. The flags hold for every run that it starts."""
    require_extra("mcp", "openprogram mcp")
    from openprogram.mcp_server.server import serve

    given = (flags or RunFlags()).given()
    Settings.load(given)  # a bad flag is refused now, and not by every call
    serve(given, cluster)
