"""`mcp`."""

from openprogram.cli.options import InCluster, RunFlags
from openprogram.core.extras import require_extra
from openprogram.core.settings import Settings
from openprogram.errors import Refused


def mcp(*, flags: RunFlags | None = None, cluster: InCluster = False, wait: float = 45) -> None:
    """Let an MCP client run packages and drafts, over stdio. The flags hold for every run that it starts.

    Args:
        wait: Seconds for which a call waits for its run. A longer run goes on, and is fetched later. 0 is no limit.
    """
    if not wait >= 0:
        raise Refused(f"--wait takes seconds, or 0 for no limit, not {wait:g}")
    require_extra("mcp", "openprogram mcp")
    from openprogram.mcp_server.server import serve

    given = (flags or RunFlags()).given()
    Settings.load(given)  # a bad flag is refused now, and not by every call
    serve(given, cluster, wait)
