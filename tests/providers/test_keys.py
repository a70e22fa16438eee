"""A key reaches the provider and nothing else, through the real command line and worker."""

import pytest
from support.provider import KEY, Error, call

DRAFT = """
    import os

    def workflow():
        seen = [dict(os.environ)]
        try:
            llm("Rejected")
        except Exception as error:
            seen.append(repr(error))
            print(error)
        return [seen, agent("Look around")]
"""


def stored(home):
    files = [path for path in home.rglob("*") if path.is_file()]
    assert files
    return b"".join(path.read_bytes() for path in files).decode("latin-1")


def test_a_key_that_the_server_echoes_is_nowhere(serve, cli, model, home, workspace):
    (workspace / ".env").write_text(f"OPENAI_API_KEY={KEY}\n")
    echo = f"Your header was: Bearer {KEY}"
    looks = [call("read_file", path=".env"), call("run_command", command="env; cat .env")]
    mock = serve([Error(400, echo), Error(503, echo, retry_after=0), *looks, Error(401, echo), "done"])

    failed = cli("run", cli.draft(DRAFT), "--id", "canary", "--model", model, "--allow", "shell", "--json")
    after_failure = stored(home)
    assert (failed.returncode, failed.json["error"]["type"]) == (1, "ProviderUnavailable")
    assert "Bearer [key]" in failed.json["error"]["message"]
    assert "openprogram resume canary" in failed.stderr

    resumed = cli("resume", "canary", "--json")
    assert (resumed.json["status"], resumed.json["result"][1], len(mock.requests)) == ("completed", "done", 6)
    assert "PATH=" in mock.requests[-1].results[1]
    assert all(KEY in str(request.headers) for request in mock.requests)
    outputs = [failed.stdout, failed.stderr, resumed.stdout, resumed.stderr, str(mock.requests)]
    assert [KEY in text for text in (*outputs, after_failure, stored(home))] == [False] * 7


@pytest.mark.parametrize("key", ["", f"{KEY}\nsecond line"], ids=["missing", "two lines"])
def test_an_unusable_key_is_refused_before_a_run_starts(serve, cli, key):
    mock = serve([])
    refused = cli("run", cli.draft(DRAFT), "--json", env={"OPENAI_API_KEY": key})
    assert (refused.returncode, mock.requests) == (2, [])
    assert "OPENAI_API_KEY" in refused.json["error"]["message"]
    assert KEY not in refused.stdout + refused.stderr
