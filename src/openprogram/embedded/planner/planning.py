"""From a task to a plan: ask the model, try its plan, and ask again where there is reason for doubt."""

import re
from contextlib import suppress
from dataclasses import replace

from sqlglot.errors import SqlglotError

from openprogram.agentic_programming.calls.asking import ask
from openprogram.core.protocol import Message, ModelRequest
from openprogram.core.text import one_line
from openprogram.embedded.planner import mentions, steps
from openprogram.embedded.planner.checks import Trial, try_out
from openprogram.embedded.planner.columns import with_columns
from openprogram.embedded.planner.examples import examples_for
from openprogram.embedded.planner.kinds import shapes_for
from openprogram.embedded.planner.packages import call_of_package
from openprogram.embedded.planner.previews import beginnings, nearest_words, preview
from openprogram.embedded.planner.queries import write_queries
from openprogram.embedded.planner.sources import NAMED, are_short, find_sources, main_sources
from openprogram.embedded.planner.steps import QUERIES, Compute, Rejected, TextStep
from openprogram.embedded.planner.texts import write_text_step
from openprogram.errors import ModelError, ToolError
from openprogram.planner.look import look_at
from openprogram.planner.plan import CannotPlan, Plan, PlanRequest

_LONGEST_TASK = 4000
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
        doubts = f"The plan may be wrong. {' '.join(trial.doubts)} Read it, or plan again with --planner-model"
        draft.warnings.insert(0, doubts)
    return Plan(draft.code(), tuple(sorted(draft.permissions)), draft.summary, final=True)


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
        self._form = ""
        self._default_constraints: list[str] = []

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
                    trial.doubts["The model is not sure what kind of task this is."] = ""
                return trial
        raise CannotPlan(f"The embedded model cannot plan this task. {self._rejections[0].rstrip('.')}. {_LARGER}")

    def _plan_as(self, shape: str) -> Trial | None:
        task = self._task
        request = self._request
        main = main_sources(self.sources)
        if shape == "agent" or (shape == "answer" and not self._new_paths and are_short(main)):
            return Trial(TextStep(shape, tuple(main)), main)
        self._form = steps.grammar(shape, task, self.sources, self._outputs, request.run_info.grants, self._must_save)
        # With any other shape, the constraint makes the grammar too complex.
        self._default_constraints = [steps.real_tables(self.sources)] if shape in QUERIES else []
        if shape in QUERIES:
            shown = preview(self.sources, task, look=request.look)
        else:
            is_edit = shape in ("fix", "replace")  # into most other plans the model would copy the text
            shows_text = request.look and (is_edit or shape == "answer")
            shown = beginnings(self.sources if is_edit else main, look=shows_text)
        opening, attempts = examples_for(shape, task, self.sources)
        trials: list[Trial] = []
        for nearest in attempts:
            if trial := self._attempt([*opening, *nearest, Message("user", f"{shown}\nTask: {task}")], len(opening)):
                trials.append(trial)
                if not trial.needs_second_plan:
                    break
        trials.sort(key=lambda trial: (trial.faults, -trial.confidence))
        for rival in trials[1:]:
            if rival.faults == trials[0].faults and not rival.agrees_with(trials[0]):
                trials[0].doubts[f"A second plan disagrees: {one_line(rival.reply, 300)}."] = ""
        return next(iter(trials), None)

    def _attempt(self, messages: list[Message], fixed: int) -> Trial | None:
        """One plan, which the model may correct once."""
        try:
            trial = self._ask(messages, fixed)
        except Rejected as rejection:
            complaint = Message("user", f"{rejection}\nCorrect the plan for: {self._task}")
            with suppress(Rejected):
                if rejection.constraint:
                    return self._ask(messages, fixed, rejection.constraint)
                return self._ask([*messages, Message("assistant", self._reply), complaint], fixed)
            return None
        if constraints := sorted({*trial.doubts.values(), *trial.guesses.values()} - {""}):
            with suppress(Rejected):  # told of such a mistake, the model only makes it again
                return min(self._ask(messages, fixed, *constraints), trial, key=lambda each: each.faults)
        return trial

    def _ask(self, messages: list[Message], fixed: int, *constraints: str) -> Trial:
        terms = [f"/{self._form}/", *(constraints or self._default_constraints)]
        self._reply = ""
        grammar = f"%llguidance {{}}\nstart: PLAN\nPLAN: {' & '.join(terms)}"
        asked = ModelRequest(tuple(messages), role="planner", grammar=grammar, max_tokens=300, fixed_messages=fixed)
        try:
            reply = ask(asked).reply
            self._reply = reply.text
            if not re.fullmatch(self._form, reply.text):
                raise Rejected(f"The reply is not a plan: {reply.text[:200]!r}")
            chance = (reply.probabilities or {}).get(reply.text, 1.0)
            return replace(self._try(reply.text), reply=reply.text, confidence=chance)
        except (Rejected, ModelError, ToolError, SqlglotError) as error:
            self._rejections.append("The query has a syntax error." if isinstance(error, SqlglotError) else str(error))
            raise Rejected(self._rejections[-1], getattr(error, "constraint", "")) from None

    def _try(self, reply: str) -> Trial:
        if reply.startswith("write ") and self._must_save and "\nsave " not in reply:
            reply = f"{reply.rstrip()}\nsave {self._outputs[0]}"
        step = steps.parse(reply, self._task, self.sources)
        if isinstance(step, Compute):
            step = with_columns(step, self._task, self.sources)
        elif step.kind == "answer" and self._request.look:
            step = replace(step, text=f"{step.text} {nearest_words(self._task, step.sources)}".strip())
        trial = try_out(step, self._task, self.sources)
        for readings in self._new_paths:
            if any(reading in reply for reading in readings):
                continue
            missing = f"The task names {readings[0]}, which is not in the workspace and is not written."
            trial.doubts[missing] = ""
            if not any(source.mention == NAMED for source in trial.used):  # it may be the input, misspelt
                raise Rejected(missing)
        return trial
