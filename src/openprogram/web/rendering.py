"""Templates, and how they write numbers, times and values."""

import json
import secrets
import time
from datetime import date
from typing import Any

import jinja2
from starlette.responses import HTMLResponse

from openprogram.core import text
from openprogram.core.text import count, duration, money, one_line, printable
from openprogram.core.values import to_plain
from openprogram.journal import Target
from openprogram.journal.views import prompt_text
from openprogram.web import markup, wording
from openprogram.web.visit import Notice, Page, Site


class Renderer:
    def __init__(self, site: Site) -> None:
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader("openprogram.web"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        self._templates.globals |= {"url": site.url, "token": site.token, "cluster": site.cluster}
        self._templates.globals |= {"field_labels": wording.FIELD_LABELS, "new_id": lambda: secrets.token_hex(5)}
        self._templates.filters |= {"cell": text.as_text, "columns": text.columns_of, "item_label": text.item_label}
        filters = (arguments, clock, count, duration, headline, money, one_line, prompt_text, text_or_json, when)
        for_markup = (markup.code, markup.diff, markup.indentation, markup.markdown)
        for_messages = (wording.cause, wording.in_page_words, wording.traceback)
        self._templates.filters |= {function.__name__: function for function in (*filters, *for_markup, *for_messages)}

    def page(self, page: Page, status: int = 200) -> HTMLResponse:
        return HTMLResponse(printable(self._templates.get_template(page.template).render(page.context)), status)

    def notice(self, notice: Notice, status: int) -> HTMLResponse:
        return self.page(Page("notice.html", {"notice": notice}), status)


def when(moment: float) -> str:
    """The date and the time, with "today" or "yesterday" where that applies."""
    day = {0: "today, ", 1: "yesterday, "}.get((date.today() - date.fromtimestamp(moment)).days, "")
    return day + clock(moment)[:16]


def clock(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))


def text_or_json(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


def headline(target: Target) -> str:
    if target.is_command:
        return target.name.removeprefix("openprogram ").capitalize()
    return target.name.rpartition("/")[2] if target.kind in ("file", "python") else target.name


def arguments(target: Target) -> str:
    parts = [*map(str, to_plain(list(target.args))), prompt_text(to_plain(target.arguments))]
    return ", ".join(filter(None, parts))
