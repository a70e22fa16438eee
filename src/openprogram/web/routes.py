"""Which function answers which address."""

from collections.abc import Callable

from openprogram.web import (
    actions,
    call_pages,
    cell_actions,
    change_pages,
    history_page,
    item_pages,
    package_pages,
    previews,
    results,
    run_files,
    run_list,
    watcher,
)
from openprogram.web.visit import Download, Notice, Page, Redirect

Handler = Callable[..., Page | Notice | Redirect | Download]

PAGES: dict[str, Handler] = {
    "/": run_list.front,
    "/runs/{run_id}": item_pages.items_or_calls,
    "/runs/{run_id}/items": item_pages.items,
    "/runs/{run_id}/result": results.result,
    "/runs/{run_id}/download": results.download,
    "/runs/{run_id}/changes": change_pages.changes,
    "/runs/{run_id}/file": run_files.file_page,
    "/runs/{run_id}/file/download": run_files.file_download,
    "/runs/{run_id}/file/picture": run_files.picture,
    "/runs/{run_id}/calls": call_pages.calls,
    "/runs/{run_id}/history": history_page.history,
    "/packages": package_pages.package_list,
    "/packages/{name}": package_pages.overview,
    "/packages/{name}/source": package_pages.source,
    "/packages/{name}/commits": package_pages.commits,
}
ACTIONS: dict[str, Handler] = {
    "/runs": actions.plan,
    "/runs/{run_id}/amend": actions.amend,
    "/runs/{run_id}/ask": actions.ask,
    "/runs/{run_id}/revert": actions.revert,
    "/runs/{run_id}/decline": actions.decline,
    "/runs/{run_id}/rerun": actions.rerun,
    "/runs/{run_id}/preview/{action}": previews.preview,
    "/runs/{run_id}/cancel": actions.cancel,
    "/runs/{run_id}/resume": actions.resume,
    "/runs/{run_id}/undo": actions.undo,
    "/runs/{run_id}/save": actions.save,
    "/runs/{run_id}/remove": actions.remove,
    "/runs/{run_id}/correct": cell_actions.correct,
    "/runs/{run_id}/commit": change_pages.commit,
    "/runs/{run_id}/watch": watcher.watch,
    "/runs/{run_id}/watch/stop": watcher.stop,
    "/packages/{name}/run": actions.start,
}
