"""From a task to a plan: ask the model, try its plan, and check a query in a second way."""

import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass, replace

from sqlglot.errors import SqlglotError

from openprogram.agentic_programming.calls.asking import ask
from openprogram.core.protocol import Message, ModelRequest
from openprogram.embedded.planner import agreement, mentions, steps
from openprogram.embedded.planner.checks import Trial, try_out
from openprogram.embedded.planner.columns import with_columns
from openprogram.embedded.planner.examples import nearest_example, opening_for
from openprogram.embedded.planner.kinds import shapes_for
from openprogram.embedded.planner.packages import call_of_package
from openprogram.embedded.planner.previews import beginnings, nearest_words, preview
from openprogram.embedded.planner.queries import write_queries
from openprogram.embedded.planner.selects import query_rules
from openprogram.embedded.planner.sources import NAMED, Source, are_short, find_sources, main_sources
from openprogram.embedded.planner.steps import QUERIES, Compute, Rejected, TextStep
from openprogram.embedded.planner.texts import write_text_step
from openprogram.errors import ModelError, ToolError
from openprogram.planner.look import look_at
from openprogram.planner.plan import CannotPlan, Plan, PlanRequest

_LONGEST_TASK = 4000
_END = r"\n?"
_LIKELY = 0.5
_POSSIBLE = 0.05
_LARGER = "Reword or split the task, or choose a larger model with --planner-model"


def plan(request: PlanRequest) -> Plan:
    """Raises `CannotPlan` with the reason if no plan can run."""
    if len(request.whole_task) > _LONGEST_TASK:
        raise CannotPlan(
            f"The task has {len(request.whole_task):,} characters, and the embedded model plans those of up to "
            f"{_LONGEST_TASK:,}. Put its material in a file and name that, or plan on a larger model (--planner-model)"
        )
    if called := call_of_package(request):
        return called
    planner = _Planner(request)
    trial = planner.choose()
    if isinstance(trial.step, Compute):
        draft = write_queries(trial.step, trial)
    else:
        draft = write_text_step(trial.step, request.whole_task, planner.sources)
    if trial.doubts:
        draft.warnings.insert(0, f"The plan may be wrong. {' '.join(dict.fromkeys(trial.doubts))}")
    draft.lacks |= dict.fromkeys(trial.faults, "plan")
    return Plan(draft.code(), tuple(sorted(draft.permissions)), draft.summary, final=True)


@dataclass(frozen=True)
class _Form:
    """The plans that may be written: as a pattern, and for a query also as Lark `rules`.

    `output_as` is the file to save to, and the name under which the model sees it.
    """

    pattern: str
    rules: str = ""
    output_as: tuple[str, str] | None = None


class _Planner:
    def __init__(self, request: PlanRequest) -> None:
        task = request.whole_task
        run = request.run_info
        files = look_at(run.workspace, task, run.grants).files
        may_write = "write" in run.grants or bool(run.grants.values("write"))
        known = {*files, *(path[: slash.end()] for path in files for slash in re.finditer("/", path))}
        self._request = request
        self._task = task
        self._new_paths = mentions.new_paths(task, run.workspace, known)
        may_overwrite = may_write and not self._new_paths
        self.sources = find_sources(task, files, may_overwrite=may_overwrite, piped=bool(run.piped))
        self._outputs = [reading for readings in self._new_paths for reading in readings]
        if may_overwrite and len({source.paths for source in self.sources}) > 1:  # one is left to read
            self._outputs = [path for path in sorted(known) if mentions.is_in(path, task)]
        self._must_save = may_write and bool(self._new_paths)
        self._rejections: list[str] = []
        self._reply = ""
        self._form = _Form("")

    def choose(self) -> Trial:
        grants = self._request.run_info.grants
        may_run = "shell" in grants or bool(grants.values("mcp"))
        has_target = any(path.endswith("/") for path in self._outputs)
        likeliest = shapes_for(self._task, self.sources, may_run, has_target)[:2]
        shapes = [(shape, chance) for shape, chance in likeliest if chance > _POSSIBLE]
        if shapes[0][0] in ("choose", "if"):
            shapes.append(("answer", 0.0))
        for shape, chance in shapes:
            if trial := self._plan_as(shape):
                is_safe_guess = shape in ("answer", "choose") and ("write" not in grants or bool(self._new_paths))
                if chance < _LIKELY and not is_safe_guess:
                    trial.doubts.append("The model is not sure what kind of task this is.")
                return trial
        raise CannotPlan(f"The embedded model cannot plan this task. {self._rejections[0].rstrip('.')}. {_LARGER}")

    def _plan_as(self, shape: str) -> Trial | None:
        task = self._task
        request = self._request
        main = main_sources(self.sources)
        if shape == "agent" or (shape == "answer" and not self._new_paths and are_short(main)):
            return Trial(TextStep(shape, tuple(main)), main)
        if shape in QUERIES:
            return self._plan_query(shape)
        grants = request.run_info.grants
        self._form = _Form(steps.text_form(shape, task, self.sources, self._outputs, grants, self._must_save))
        is_edit = shape in ("fix", "replace")  # into most other plans the model would copy the text
        shown = beginnings(self.sources if is_edit else main, look=request.look and (is_edit or shape == "answer"))
        return self._attempt(opening_for(shape, self.sources, "fixed"), [], shown)

    def _plan_query(self, shape: str) -> Trial | None:
        """A second plan is made from other examples than the first."""
        task = self._task
        look = self._request.look
        sources = [source for source in self.sources if not source.is_url]
        if not sources:
            self._rejections.append("There is no table or folder to query.")
            return None
        self._form = self._query_form(shape, sources)
        summary = preview(sources, task, look=look)
        first = self._attempt(opening_for(shape, sources, "fixed"), nearest_example(shape, task, sources), summary)
        used = first.used if first else sources
        may_read = look and shape == "query" and len(used) == 1 and not self._outputs
        if may_read and (checked := agreement.by_reading(first, task, used[0])):
            return checked
        like = first.step if first and isinstance(first.step, Compute) else None
        second = self._attempt(opening_for(shape, sources, "more"), [], summary, like)
        return agreement.by_second_plan(first, second, task, look=look)

    def _query_form(self, shape: str, sources: list[Source]) -> _Form:
        outputs = self._outputs
        output_as = None
        suffix = posixpath.splitext(outputs[0])[1] if len(self._new_paths) == len(outputs) == 1 else ""
        if suffix and shape == "query":
            output_as = outputs[0], f"out{suffix}"  # the model would take the file's name for a condition
            outputs = [output_as[1]]
        pattern, start = steps.query_form(shape, outputs, self._must_save and not output_as)
        return _Form(pattern, f'start: {start} ["\\n"]\n{query_rules(sources, saves=bool(outputs))}', output_as)

    def _attempt(
        self, opening: list[Message], example: list[Message], shown: str, like: Compute | None = None
    ) -> Trial | None:
        """One plan, which the model may correct once."""
        task = self._task.replace(*self._form.output_as) if self._form.output_as else self._task
        messages = [*opening, *example, Message("user", f"{shown}\nTask: {task}")]
        fixed = len(opening)
        try:
            trial = self._ask(messages, fixed, like)
        except Rejected as rejection:
            complaint = Message("user", f"{rejection}\nCorrect the plan for: {task}")
            with suppress(Rejected):
                if rejection.constraint:
                    return self._ask(messages, fixed, like, rejection.constraint)
                return self._ask([*messages, Message("assistant", self._reply), complaint], fixed, like)
            return None
        if constraints := sorted(set(trial.faults.values()) - {""}):
            with suppress(Rejected):  # told of such a mistake, the model only makes it again
                return min(self._ask(messages, fixed, like, *constraints), trial, key=lambda each: len(each.faults))
        return trial

    def _ask(self, messages: list[Message], fixed: int, like: Compute | None, *constraints: str) -> Trial:
        rules = self._form.rules or f"start: PLAN\nPLAN: {' & '.join([f'/{self._form.pattern}{_END}/', *constraints])}"
        grammar = f"%llguidance {{}}\n{rules}"
        asked = ModelRequest(tuple(messages), role="planner", grammar=grammar, max_tokens=300, fixed_messages=fixed)
        self._reply = ""
        try:
            reply = ask(asked).reply
            self._reply = reply.text
            if not re.fullmatch(self._form.pattern, reply.text.removesuffix("\n")):
                raise Rejected(f"The reply is not a plan: {reply.text[:200]!r}")
            chance = (reply.probabilities or {}).get(reply.text, 1.0)
            text = reply.text
            if self._form.output_as:
                real, shown = self._form.output_as
                text = text.replace(f"\nsave {shown}", f"\nsave {real}")
            return replace(self._try(text, like), reply=text, confidence=chance)
        except (Rejected, ModelError, ToolError, SqlglotError) as error:
            self._rejections.append("The query has a syntax error." if isinstance(error, SqlglotError) else str(error))
            raise Rejected(self._rejections[-1], getattr(error, "constraint", "")) from None

    def _try(self, reply: str, like: Compute | None) -> Trial:
        if self._must_save and (self._form.output_as or reply.startswith("write ")) and "\nsave " not in reply:
            reply = f"{reply.rstrip()}\nsave {self._outputs[0]}"  # made to say so, the model would write on instead
        step = steps.parse(reply, self._task, self.sources)
        if isinstance(step, Compute):
            step = with_columns(step, self._task, self.sources, like)
        elif step.kind == "answer" and self._request.look:
            step = replace(step, text=f"{step.text} {nearest_words(self._task, step.sources)}".strip())
        trial = try_out(step, self._task, self.sources)
        for readings in self._new_paths:
            if any(reading in reply for reading in readings):
                continue
            missing = f"The task names {readings[0]}, which is not in the workspace and is not written."
            trial.faults[missing] = ""
            if not any(source.mention == NAMED for source in trial.used):  # it may be the input, misspelt
                raise Rejected(missing)
        return trial
