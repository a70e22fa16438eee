import sys

from openprogram import Runtime
from openprogram.cli import main
from openprogram.cli.output import print_value

RECORDS = [{"file": "a[b].txt", "total": 12}, None, {"file": "\x1b[2Jc.txt", "total": 3}]


def test_records_are_a_table_at_a_terminal_and_json_in_a_pipe(capsys, monkeypatch):
    print_value(RECORDS)
    assert capsys.readouterr().out.startswith("[\n")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "dumb")
    print_value(RECORDS)
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert rows == [["file", "total"], ["a[b].txt", "12"], [], ["\\x1b[2Jc.txt", "3"]]


def test_runs_are_narrowed_and_removed_several_at_a_time(capsys):
    for name in "abc":
        with Runtime(run_id=name):
            pass

    def listed(*flags):
        capsys.readouterr()
        assert main(["runs", *flags]) == 0
        return [line.split()[0] for line in capsys.readouterr().out.splitlines()[1:]]

    assert listed("--status", "failed") == listed("--before", "1d") == []
    assert main(["rm", "a", "misspelt"]) == main(["rm"]) == main(["show", "a", "--items"]) == 2
    assert listed("--status", "completed") == ["c", "b", "a"]
    assert main(["rm", "a", "b"]) == 0
    assert listed() == ["c"]
    assert main(["rm", "--before", "2999-01-01"]) == 0
    assert listed() == []
