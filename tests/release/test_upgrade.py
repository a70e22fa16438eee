"""What holds when this version opens the runs that a release stored. `stored_cases.py` has their programs."""

import json
import re
import runpy

import pytest
from release.shop import open_shop
from release.stored_home import FORMATS, HOMES, STORED, Site, read_json, unpack
from support.provider import MockProvider, call

from openprogram.cli import main
from openprogram.testing import replayed

PAUSED = 3
EXPORTS = sorted(HOMES.glob("*/cases/exports/*.json"))
SHOWN = {release: read_json(HOMES / release / "cases/shown.json", STORED) for release in FORMATS}


def reply(request):
    if not request.tools:
        return f"live: {request.prompt}"
    if request.results:
        return "live: noted"
    return call("run_command", command="printf 'visit\\n' >> log.txt")


class OldRun:
    """A stored run under today's command line. `shown` is what its release said of it."""

    def __init__(self, name, shown, root, model, shop, capsys):
        self.name = name
        self.shown = shown
        self.workspace = root / "workspaces" / name
        self.model = model
        self.shop = shop
        self._capsys = capsys
        self._old_log = self._log()

    def command(self, command, *flags):
        """The exit code, and what `--json` printed."""
        code = main([command, self.name, *map(str, flags), "--json"])
        return code, json.loads(self._capsys.readouterr().out)

    def completes(self, command, *flags):
        code, run = self.command(command, *flags)
        assert (code, run["status"], run["pending"]) == (0, "completed", []), run
        return run["result"]

    def pauses(self, command, *flags):
        code, run = self.command(command, *flags)
        assert code == PAUSED, f"It did not pause: {run}"
        assert {entry["kind"] for entry in run["pending"]} == {"uncertain"}
        assert self.effects == []
        return run["pending"]

    def skips_to_the_end(self, command, most):
        """The result, after no more than `most` answers of `skip`."""
        code, run = self.command(command)
        for _ in range(most):
            if code == PAUSED:
                code, run = self.command("resume", "--uncertain", "skip")
        assert code == 0, run
        return run["result"]

    def edited(self, old, new):
        _, code = self.command("show", "--code")
        assert old in code
        path = self.workspace.parent / "edited.py"
        path.write_text(code.replace(old, new), encoding="utf-8")
        return path

    @property
    def old_result(self):
        return self.shown["run"]["result"]

    @property
    def effects(self):
        """What has been done since the upgrade."""
        return [*self._log()[len(self._old_log) :], *self.shop.received]

    @property
    def prompts(self):
        """Those of `llm` since the upgrade. An agent's turns are left out."""
        return [request.prompt for request in self.model.requests if not request.tools]

    def _log(self):
        path = self.workspace / "log.txt"
        return path.read_text().splitlines() if path.exists() else []


@pytest.fixture
def open_home(tmp_path, workspace, monkeypatch, capsys):
    with MockProvider(reply) as model, open_shop("live") as shop:
        for name, value in model.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.delenv("OPENPROGRAM_MODEL")

        def open_home(release):
            folder = HOMES / release / "cases"
            unpack(folder, tmp_path, shop.address)
            runs = read_json(folder / "shown.json", Site(str(tmp_path), shop.address))
            return {name: OldRun(name, shown, tmp_path, model, shop, capsys) for name, shown in runs.items()}

        yield open_home


@pytest.fixture
def old(request, open_home):
    release, name = request.param
    return open_home(release)[name]


def stored(*names):
    """Give a test each of these runs as `old`, from every release that stored it."""
    pairs = [(release, name) for name in names for release in FORMATS if name in SHOWN[release]]
    assert {name for _, name in pairs} == set(names)
    return pytest.mark.parametrize("old", pairs, indirect=True, ids="/".join)


def like(old, new):
    """`new`, less the fields that have been added since `old` was written."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {name: like(old[name], value) for name, value in new.items() if name in old}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [like(*pair) for pair in zip(old, new, strict=True)]
    return new


# Opening


@pytest.mark.parametrize("release", FORMATS)
def test_every_run_is_shown_as_its_release_showed_it(open_home, release):
    for old in open_home(release).values():
        _, run = old.command("show")
        _, checkpoints = old.command("show", "--checkpoints")
        assert like(old.shown, {"run": run, "checkpoints": checkpoints}) == old.shown


@pytest.mark.parametrize("release", FORMATS)
def test_every_run_is_listed_and_printed(open_home, release, capsys):
    runs = open_home(release)
    assert main(["runs", "--limit", "100", "--json"]) == 0
    listed = {run["run"]: run for run in json.loads(capsys.readouterr().out)}
    assert listed.keys() == runs.keys()
    for name, old in runs.items():
        expected = {field: old.shown["run"][field] for field in ("status", "usage", "pending")}
        assert like(expected, listed[name]) == expected
        assert main(["show", name]) == 0
        assert main(["show", name, "--checkpoints"]) == 0


@stored("rewrite")
def test_diff_and_undo_have_the_file_tools_changes(old):
    _, diff = old.command("diff")
    changes = {change["path"]: change for change in diff["changes"]}
    assert {path: change["change"] for path, change in changes.items()} == {
        "new.txt": "created",
        "notes.txt": "changed",
    }
    assert "-a rough note" in changes["notes.txt"]["diff"]
    code, undone = old.command("undo")
    assert (code, sorted(undone["restored"])) == (0, ["new.txt", "notes.txt"])
    assert {path.name: path.read_text() for path in old.workspace.iterdir()} == {"notes.txt": "a rough note"}


@stored("writes")
def test_diff_and_undo_have_the_changes_of_tools_and_commands(old):
    _, diff = old.command("diff")
    (change,) = diff["changes"]
    assert "+add milk\n+command" in change["diff"]
    code, undone = old.command("undo")
    assert (code, undone["restored"]) == (0, ["log.txt"])
    assert list(old.workspace.iterdir()) == []


@pytest.mark.parametrize("path", EXPORTS, ids=lambda path: f"{path.parents[2].name}/{path.stem}")
def test_an_export_replays(path, tmp_path, workspace):
    export = json.loads(path.read_text(encoding="utf-8"))
    (tmp_path / "draft.py").write_text(export["code"], encoding="utf-8")
    arguments = [f"http://{STORED.shop}"] if "def workflow(shop)" in export["code"] else []
    workflow = runpy.run_path(str(tmp_path / "draft.py"))["workflow"]
    with replayed(path) as replay:
        assert workflow(*arguments) == replay.result == export["result"]
    assert list(workspace.iterdir()) == []


@pytest.mark.parametrize("release", FORMATS)
def test_the_homes_hold_no_path_of_the_machine_that_made_them(release):
    for path in (HOMES / release).glob("**/*.*"):
        if path.suffix != ".bundle":
            text = path.read_text(encoding="utf-8")
            assert set(re.findall(r"""(?<=["'\s=])/[\w.-]+(?=/)""", text)) <= {STORED.root}, path


# What a person said, and what was paid for


@stored("replies", "llm-in-read", "corrected-llm", "corrected-verdict", "corrected-twin", "corrected-read")
def test_replies_and_corrections_outlast_a_resume_and_a_rerun(old):
    assert old.completes("resume") == old.old_result
    assert old.completes("rerun") == old.old_result
    assert old.model.requests == []


@stored("corrected-llm")
def test_an_old_correction_can_be_taken_back(old):
    name, _ = old.completes("resume", "--redo", 0)
    assert name.endswith("Pick a name.")


@stored("thinking")
def test_a_reply_with_thinking_blocks_is_kept(old):
    result = old.completes("resume", "--answer", "yes")
    assert result == ["stored 1: Think of a number.", "yes", "live: Think of another."]
    assert old.prompts == ["Think of another."]


@stored("questions")
def test_answers_are_kept_and_questions_keep_their_ids(old):
    ship, where = old.shown["run"]["pending"]
    code, run = old.command("resume", "--answer-to", f"{where['id']}=Oslo")
    assert (code, like([ship], run["pending"])) == (PAUSED, [ship])
    result = old.completes("resume", "--answer-to", f"{ship['id']}=no")
    assert result == ["Li", "stored 1: Greet Li", "no", "Oslo"]
    assert old.prompts == []


@stored("approvals")
def test_an_approval_is_kept_and_a_pending_one_can_be_given(old):
    (question,) = old.shown["run"]["pending"]
    assert old.completes("resume", "--answer-to", f"{question['id']}=yes") == ["refunded 7", "refunded 8"]
    assert old.effects == ["refund 8"]


@stored("sample")
def test_a_sample_goes_on_with_the_other_items(old):
    result = old.completes("resume")
    assert [text.partition(":")[0] for text in result] == ["stored 1", "live", "live", "stored 1"]
    assert sorted(old.prompts) == ["Describe cake.", "Describe milk."]


# Calls that replay with no pause


@stored(
    "once",
    "once-optional",
    "once-keyed",
    "once-nested",
    "post",
    "post-token",
    "put",
    "held-skipped",
    "begun-earlier",
)
def test_a_once_call_replays(old):
    assert old.completes("resume") == old.old_result
    assert (old.effects, old.prompts) == ([], [])


@stored("once-optional", "once-keyed", "once-nested", "post-token", "put", "held-skipped")
def test_a_rerun_never_makes_a_once_call(old):
    assert old.completes("rerun") == old.old_result
    assert old.effects == []


@stored("command", "rerun")
def test_a_resume_replays_a_command_and_a_rerun_runs_it(old):
    assert old.completes("resume") == old.old_result
    assert old.effects == []
    assert old.completes("rerun") == old.old_result
    assert (old.effects, old.prompts) == (["command"], [])


@stored("rewrite")
def test_a_file_that_the_run_rewrote_is_neither_read_nor_written_again(old):
    def files():
        return {path.name: (path.read_text(), path.stat().st_mtime_ns) for path in old.workspace.iterdir()}

    before = files()
    assert old.completes("resume") == old.old_result
    assert (files(), old.prompts) == (before, [])


@stored("rewrite")
def test_a_file_that_was_changed_since_is_not_overwritten(old):
    (old.workspace / "new.txt").write_text("mine")
    old.command("resume")
    assert (old.workspace / "new.txt").read_text() == "mine"


@stored("once-nested")
def test_a_once_inside_a_renamed_once_is_not_made_again(old):
    old.command("resume", "--code", old.edited("order(", "reorder("))
    assert "charge 100" not in old.effects


# Calls that wait for a person


@stored("writes", "once-closures")
def test_one_skip_gives_each_unmatched_call_its_earlier_result(old):
    old.pauses("resume")
    old.pauses("resume")
    assert old.completes("resume", "--uncertain", "skip") == old.old_result
    assert old.completes("resume") == old.old_result
    assert old.effects == []


@stored("once-twin-closures")
def test_closures_with_the_same_arguments_keep_their_own_results(old):
    old.pauses("resume")
    assert old.skips_to_the_end("resume", most=2) == ["Ann paid 100", "Bo paid 100"]
    assert old.completes("resume") == old.old_result
    assert old.effects == []


@stored("writes", "once-closures")
def test_retry_makes_an_unmatched_call(old):
    old.pauses("resume")
    old.command("resume", "--uncertain", "retry")
    assert old.effects[:1] == [{"writes": "add tea", "once-closures": "charge Ann 100"}[old.name]]
    assert len(old.effects) == len(set(old.effects))


@stored("writes")
def test_a_rerun_makes_the_writes_again_with_no_pause(old):
    assert old.completes("rerun") == old.old_result
    assert old.effects == ["add tea", "add cake", "add milk", "command"]


@stored("once-closures", "post-header")
def test_a_rerun_never_makes_a_once_call_that_it_may_not_match(old):
    assert old.skips_to_the_end("rerun", most=1) == old.old_result
    assert old.effects == []


@stored("post-header")
def test_a_request_with_other_headers_is_never_sent_again(old):
    assert old.skips_to_the_end("resume", most=1) == old.old_result
    assert old.completes("resume") == old.old_result
    assert old.effects == []


@stored("once-list")
def test_a_once_tool_that_fills_a_list_is_never_made_again(old):
    assert old.skips_to_the_end("resume", most=1)["receipts"] == ["sent one", "sent two"]
    assert old.completes("resume")["receipts"] == ["sent one", "sent two"]
    assert old.effects == []


@stored("once")
def test_an_old_once_call_in_new_words_waits(old):
    old.pauses("resume", "--code", old.edited('"Hello"', '"Good day"'))


@stored("agent", "agent-begun-earlier")
def test_an_old_agent_never_repeats_its_command(old):
    """Its turns may replay. If they are asked again, the model words the command differently."""
    name, _ = old.skips_to_the_end("resume", most=1)
    assert name == "stored 1: Pick a name."
    assert (old.effects, old.prompts) == ([], [])


@stored("agent")
def test_a_command_in_new_words_can_be_skipped(old):
    """The new permission changes the agent's tools, so its turns are surely asked again."""
    old.pauses("resume", "--allow", f"http={old.shop.address}")
    result = old.completes("resume", "--uncertain", "skip")
    assert result == ["stored 1: Pick a name.", "live: noted"]
    assert old.completes("resume") == result
    assert (old.effects, old.prompts) == ([], [])


@stored("agent")
def test_a_command_in_new_words_can_be_run(old):
    old.pauses("resume", "--allow", f"http={old.shop.address}")
    old.completes("resume", "--uncertain", "retry")
    assert old.effects == ["visit"]


@stored("uncertain", "held")
def test_a_call_that_was_waiting_still_waits_and_can_be_skipped(old):
    (entry,) = old.shown["run"]["pending"]
    (still,) = old.pauses("resume")
    assert (still["id"], still["call"]) == (entry["id"], entry["call"])
    result = old.completes("resume", "--uncertain", f"{entry['id']}=skip")
    assert old.completes("resume") == result
    assert (old.effects, old.prompts) == ([], [])


@stored("uncertain", "held")
def test_a_call_that_was_waiting_can_be_made(old):
    (entry,) = old.shown["run"]["pending"]
    result = old.completes("resume", "--uncertain", f"{entry['id']}=retry")
    assert old.completes("resume") == result
    assert old.effects == [{"uncertain": "send Hello", "held": "send Good day"}[old.name]]
