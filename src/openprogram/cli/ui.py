"""`ui`."""

from openprogram.cli.output import say
from openprogram.core.extras import require_extra


def ui(*, port: int | None = None, cluster: bool = False) -> None:
    """See and steer runs and packages in a browser. Prints the address to open, which holds a secret token.

    Args:
        port: The port on 127.0.0.1, or 0 for any. By default 8642, or any if that is taken.
        cluster: Show the cluster's runs, and hand new ones to its workers.
    """
    require_extra("ui", "openprogram ui")
    from openprogram.web.server import serve

    def announce(address: str) -> None:
        print(address, flush=True)
        say("Open that address in a browser. Ctrl-C stops the page; runs go on.")

    serve(port, cluster, announce)
