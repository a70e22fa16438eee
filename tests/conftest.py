"""Every test gets a home and a workspace of its own, and no key or setting from the machine."""

import os

import pytest
from support.commands import Cli
from support.wheels import Index


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OPENPROGRAM_", "OPENAI_", "ANTHROPIC_", "OLLAMA_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("OPENPROGRAM_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """An empty folder, which is also the current one."""
    folder = tmp_path / "workspace"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def release(tmp_path, monkeypatch):
    """Publishes to a package index that is only a folder. Any test that installs needs it, to spare the real cache."""
    index = tmp_path / "index"
    index.mkdir()
    (tmp_path / "uv.toml").write_text(f"no-index = true\nfind-links = ['{index}']")
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return Index(index)


@pytest.fixture
def cli(workspace, tmp_path):
    commands = Cli(workspace, tmp_path)
    yield commands
    commands.close()
