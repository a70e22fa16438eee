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
from openprogram.journal import ErrorInfo, Target
from openprogram.journal.views import prompt_text
from openprogram.web import markup
from openprogram.web.forms import FIELD_LABELS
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
        self._templates.globals |= {"field_labels": FIELD_LABELS, "new_id": lambda: secrets.token_hex(5)}
        self._templates.filters |= {"cell": text.as_text, "columns": text.columns_of, "item_label": text.item_label}
        filters = (arguments, cause, clock, count, duration, headline, money, one_line, prompt_text, text_or_json, when)
        for_markup = (markup.code, markup.diff, markup.indentation, markup.markdown)
        self._templates.filters |= {function.__name__: function for function in (*filters, *for_markup)}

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


def cause(error: ErrorInfo) -> str:
    """The message, without advice that is meant for the command line."""
    return error.advice.cause or error.message


def headline(target: Target) -> str:
    return target.name.rpartition("/")[2] if target.kind in ("file", "python") else target.name


def arguments(target: Target) -> str:
    parts = [*map(str, to_plain(list(target.args))), prompt_text(to_plain(target.arguments))]
    return ", ".join(filter(None, parts))
