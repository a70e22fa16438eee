"""Credential files are hidden from the reading tools and the Planner, and `.env*` from commands too."""

import pytest
from support.planning import Planning, fenced
from support.provider import MockProvider
from support.secrets import PASSWORD, made_up, pem, write

from openprogram import llm, scripted, tools
from openprogram.errors import PermissionDenied

HIDDEN = {
    ".npmrc": "_authToken=canary",
    "home/.netrc": "password canary",
    ".pypirc": "password = canary",
    "config/secrets.yaml": "password: canary",
    "config/stripe-secrets.prod.json": '{"a": "canary"}',
    "credentials.json": '{"a": "canary"}',
    ".aws/credentials": "a = canary",
    ".docker/config.json": '{"auths": "canary"}',
    "secrets/db": "canary",
    "api_keys.txt": "canary",
    "prod.env": "A=canary",
    "shop-4f2a.json": '{"type": "service_account", "a": "canary"}',
    "vault.json": '{"encrypted": false, "folders": [], "items": ["canary"]}',
    "export.csv": "name,url,username,password\nshop,h.org,ann,canary\n",
    "deploy/server.key": pem(),
    "deploy/both.pem": pem("CERTIFICATE") + pem(),
    "deploy/ci": pem("OPENSSH PRIVATE" + " KEY"),
    "config/master.key": made_up(32),
    "store.p12": b"\x30\x82canary",
}
SHOWN = {
    "app/secrets.py": "import os",
    "src/credentials.ts": "export {}",
    "secrets/vault.go": "package secrets",
    "docs/secrets.md": "How we keep them",
    "trade secrets.txt": "An essay",
    "secrets.example.yaml": "password: fill in",
    "locales/reset-password.json": "{}",
    "locales/en/password.json": "{}",
    ".github/workflows/scan-secrets.yml": "on: push",
    "tokens.json": '{"red": "#f00"}',
    "users.csv": "id,email,password\n1,a@h.org,hash\n",
    "logins.csv": "user,time\nann,9\n",
    "deploy/server.pem": pem("CERTIFICATE"),
    "deploy/public.key": pem("PUBLIC KEY"),
    "id_rsa.pub": "ssh-rsa AAAA",
    "talk.key": b"PK\x03\x04\0\0",
}


@pytest.fixture
def cli(cli):
    with MockProvider([]) as mock:
        cli.env = mock.env
        yield cli


def test_listings_and_searches_leave_them_out_and_miss_nothing(cli, workspace):
    write(workspace, HIDDEN | SHOWN | {".env": "A=canary"})
    (workspace / "notes.txt").symlink_to(".npmrc")
    (workspace / "settings.txt").symlink_to(".env")
    (workspace / "linked").symlink_to("config")
    code = "def workflow():\n    return list_files(), search_files('canary'), find_passages('canary')"
    run = cli("run", cli.draft(code), "--json").json
    assert (run["status"], run["warnings"], run["result"]) == ("completed", [], [sorted(SHOWN), [], []])


@pytest.mark.parametrize("name", ["export.csv", ".env"])
@pytest.mark.parametrize(
    "read",
    [
        tools.read_file,
        tools.read_pages,
        tools.read_table,
        lambda name: tools.search_files("a", name),
        lambda name: llm("Describe it", images=[name]),
    ],
)
def test_direct_read_names_the_grant(workspace, name, read):
    write(workspace, {name: HIDDEN["export.csv"]})
    with scripted([], allow=[f"read={workspace}"]), pytest.raises(PermissionDenied, match=f"--allow read=.*/{name}$"):
        read(name)


def test_linked_secrets_folder_is_hidden_and_masked(workspace):
    write(workspace, {"../vault/prod.yaml": f"password: {PASSWORD}\n"})
    (workspace / "secrets").symlink_to("../vault")
    with scripted(["Done"], allow=[f"read={workspace.parent / 'vault'}"]) as model:
        assert tools.search_files("password") == []
        llm(f"mysql -p{PASSWORD}")
    assert PASSWORD not in model.prompts[0]


def test_file_that_cannot_be_seen_is_not_changed(workspace):
    write(workspace, HIDDEN)
    with scripted([], allow=["write"]):
        with pytest.raises(PermissionDenied):
            tools.edit_file(".npmrc", "_authToken=c", "")
        with pytest.raises(PermissionDenied):
            tools.write_file(".npmrc", "")
        tools.write_file("new/.npmrc", "a=1")
        tools.write_file("new/.npmrc", "a=2")
    assert (workspace / ".npmrc").read_text() == HIDDEN[".npmrc"]


@pytest.mark.parametrize("name", [".npmrc", ".env", "../other/.env"])
def test_grant_of_the_very_file_opens_it_to_the_tools(cli, workspace, name):
    write(workspace, {name: "A=1"})
    code = f"def workflow():\n    return read_file({name!r}), len(search_files('A', {name!r}))"
    assert cli("run", cli.draft(code), "--json", "--allow", f"read={name}").json["result"] == ["A=1", 1]


@pytest.mark.parametrize("grant", ["read=../other", "write=../other", "read=../other/deep/.env", "read=.env"])
def test_commands_use_credential_files_but_never_env_files(cli, workspace, grant):
    write(workspace, {".npmrc": "npm\n", ".env": "inside\n", "../other/deep/.env": "outside\n"})
    code = "def workflow():\n    return run_command('cat .npmrc .env ../other/deep/.env').stdout"
    assert cli("run", cli.draft(code), "--json", "--allow", "shell", "--allow", grant).json["result"] == "npm\n"


def test_planner_is_not_shown_one_that_the_task_names(workspace):
    write(workspace, {"export.csv": HIDDEN["export.csv"], ".env": f"PASSWORD={PASSWORD}", "notes.md": PASSWORD})
    planning = Planning()
    planning.do("Compare export.csv with notes.md", fenced("return 1"))
    assert "MASKED_SECRET" in planning.told[0]
    assert "canary" not in planning.told[0]
    assert PASSWORD not in planning.told[0]
