"""What counts as a secret, and what is left alone."""

import json
import string
import time
from pathlib import Path
from urllib.parse import quote

import pytest
from support.secrets import PASSWORD, TOKEN, made_up, pem

from openprogram.secrecy import values
from openprogram.secrecy.masker import Masker
from openprogram.secrecy.masks import MASK, restored

ROOT = Path(__file__).parents[2]
PLAIN = "Kiwi" + "-Harbor7"
HEX = "0123456789abcdef"
UUID = "550e8400-e29b-41d4-a716-446655440000"

TOKENS = [
    TOKEN,
    TOKEN[:24],
    "github_pat_" + made_up(22) + "_" + made_up(59),
    "glpat-" + made_up(20),
    "AKIA" + made_up(16, string.ascii_uppercase + "234567"),
    "AKIA" + made_up(16, string.ascii_uppercase + "0189"),
    "AIza" + made_up(35),
    "sk_live_" + made_up(24),
    "sk-proj-" + made_up(48),
    "sk-ant-api03-" + made_up(93) + "AA",
    "xoxb-" + "123456789012-1234567890123-" + made_up(24),
    "npm_" + made_up(36),
    "hf_" + made_up(34, string.ascii_letters),
    "SG." + made_up(22) + "." + made_up(43),
    "shpat_" + made_up(32, HEX),
    "pypi-AgEIcHlwaS5vcmc" + made_up(70),
    "eyJ" + made_up(30) + ".eyJ" + made_up(900) + "." + made_up(43),
]


@pytest.mark.parametrize("token", TOKENS, ids=lambda token: token[:8])
@pytest.mark.parametrize("text", ["{}", "Use {}.", "f('{}', 1)", "[{},2]", r'"a\n{}\n"', "İ 密钥{}。", "//ci:{}@h.org"])
def test_token_is_masked_and_put_back(token, text):
    whole = text.format(token)
    masked = Masker().mask(whole)
    assert MASK.sub("{}", masked) == text
    assert Masker().mask(masked) == masked
    assert restored(masked, whole) == whole
    assert restored(masked, "another file") == masked


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("postgres://app:{}@db/shop", PASSWORD),
        ("redis://:{}@cache:6379", "p@ss" + "W0rd"),
        ("Authorization: Bearer {}", made_up(32)),
        ('{{"client_secret": "{}"}}', made_up(24)),
        ("aws_secret_access_key = {}", made_up(40)),
        ("https://h.org/?api_key={}&page=2", made_up(32, HEX)),
        ("My password is {}.", made_up(16)),
        ("DD_API_KEY={}", made_up(32, HEX)),
    ],
)
def test_secret_is_known_by_what_comes_before_it(text, secret):
    assert MASK.sub("X", Masker().mask(text.format(secret))) == text.format("X")


@pytest.mark.parametrize(
    "shown",
    [str, repr, json.dumps, lambda key: key[:200], lambda key: key.replace("\n", "\nconfig/app.yaml:12:    ")],
)
def test_private_key_is_masked_however_it_is_quoted(shown):
    masked = Masker().mask(shown(pem()))
    assert not [line for line in pem().splitlines()[1:-1] if line[:20] in masked]


@pytest.mark.parametrize(
    "text",
    [
        "password = settings.db_password",
        "token = get_oauth2_token_for_user(request)",
        'api_key = os.environ["OPENAI_API_KEY"]',
        "secret: ${{ secrets.DEPLOY_KEY_2024 }}",
        'API_KEY = "your-api-key-here"',
        "token = self.s3Client2.accessToken",
        "postgres://user:password@localhost:5432/db, https://{user}:{token}@host, http://host:8080/a@b",
        f'password_hash = "{made_up(64, HEX)}"',
        f"commit {made_up(40, HEX)}, linear_commit = {made_up(40, HEX)}",
        f'"integrity": "sha512-{made_up(86)}=="',
        f"id = {UUID}, token = {UUID}",
        f'"next_page_token": "{made_up(30)}"',
        "max_tokens = 3000, use_token = true",
        "sk-learn-compatible-estimators, task_test_runner_for_everything, hf_hub_download_with_retries",
        'if line.startswith("-----BEGIN PRIVATE' + ' KEY-----"): return load_pem_private_key(deserializationOptions)',
        pem("CERTIFICATE"),
        pem("PUBLIC KEY"),
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert Masker().mask(text) == text


def test_nothing_in_this_repository_is_masked():
    files = [file for folder in ("src", "tests", "docs", "examples", "scripts") for file in (ROOT / folder).rglob("*")]
    ours = [file for file in files if "node_modules" not in file.parts]
    texts = {file: file.read_text(errors="replace") for file in ours if file.is_file() and file.suffix != ".pyc"}
    assert [file for file, text in texts.items() if Masker().find(text)] == []


@pytest.mark.parametrize(
    ("name", "text", "secret"),
    [
        (".env", "PORT=3000\nexport DB_PASSWORD={} # ours\n", PASSWORD),
        (".env", "DB_PASSWORD='{}'\n", 'a "b" c&d\\é'),
        (".env", "DB=Server=db;User Id=sa;Password={};Encrypt=true\n", PASSWORD),
        (".env", "HOOK=https://chat.example.org/hooks/{}\n", made_up(24)),
        (".env", "STRIPE={}\n", made_up(20)),
        ("secrets.yaml", "db:\n  password: {}\n", PASSWORD),
        ("credentials.json", '{{"db":{{"user":"ann","password":"{}"}}}}', PASSWORD),
        (".npmrc", "//registry.npmjs.org/:_authToken={}\n", UUID),
        (".netrc", "machine h.org login ann password {}\n", PASSWORD),
        (".pgpass", "db:5432:shop:ann:{}\n", PASSWORD),
        (".git-credentials", "https://ann:{}@h.org\n", PASSWORD),
        ("logins.csv", "url,username,password\nhttps://h.org,ann,{}\n", PASSWORD),
        ("db_password.txt", "{}\n", PASSWORD),
        ("passwords.txt", "bank: {}\nmail: other\n", PASSWORD),
        ("secrets.xml", "<a><password>{}</password></a>", PASSWORD),
        ("secrets.xml", '<a><string name="db">{}</string></a>', PLAIN),
        ("secrets.yaml", "password: >-\n  {}\n", PLAIN),
        ("secrets.yaml", "passwords:\n  - {}\n", PLAIN),
        ("secrets.toml", 'passwords = ["{}"]\n', PLAIN),
        ("passwords.txt", "https://h.org  ann  {}\nmail ann other\n", PLAIN),
        (".env", "PASSWORD_SENDGRID={}\n", PLAIN),
        (".env", "API_KEY_SUPPORT={}\n", PLAIN),
        (".env", "DSN=root:{}@tcp(db:3306)/shop\n", PLAIN),
    ],
)
def test_value_of_a_credential_file_is_masked_anywhere(name, text, secret):
    masker = Masker(frozenset(values.in_file(name, text.format(secret))))
    for form in (secret, json.dumps(secret)[1:-1], quote(secret)):
        assert MASK.sub("X", masker.mask(f"mysql -p{form} shop")) == "mysql -pX shop"


def test_settings_in_a_credential_file_are_left_alone():
    settings = {
        "PORT": "3000",
        "DEBUG": "true",
        "AUTH_ENABLED": "true",
        "TOKEN_TTL": "3600",
        "NODE_ENV": "production",
        "REGION": "eu-central-1",
        "MODEL": "Llama-3.1-8B-Instruct",
        "AUTH_URL": "https://login.example.org/oauth2/v1",
        "KEY_FILE": "certs/server.key",
        "TENANT": UUID,
        "GIT_SHA": made_up(40, HEX),
        "DB_PASSWORD": "postgres",
        "AUTHOR_EMAIL": "ann@example.org",
        "SORT_KEY": "createdAt",
        "NEXTAUTH_URL": "localhost:3000",
        "TOKEN_LIFETIME": "30 days",
        "COMPASS_APP": "Acme Store",
        "AUTH_CLIENTID": "shop-frontend-2",
        "KEYBOARD": "us-international",
        "API_KEY": "your-api-key-here",
    }
    masker = Masker(frozenset(values.in_file(".env", "".join(f"{k}={v}\n" for k, v in settings.items()))))
    text = " ".join(settings.values())
    assert masker.mask(text) == text


@pytest.mark.parametrize("shown", [str, json.dumps])
@pytest.mark.parametrize(("name", "is_masked"), [("config/secrets.yaml", True), (".env", True), ("notes.yaml", False)])
def test_old_value_in_a_diff_of_a_credential_file_is_masked(shown, name, is_masked):
    diff = f"diff --git a/{name} b/{name}\n@@ -1,2 +1 @@\n port: 3000\n-password: {PLAIN}\n"
    assert MASK.sub("X", Masker().mask(shown(diff))) == shown(diff.replace(PLAIN, "X") if is_masked else diff)


def test_password_that_is_a_word_is_masked_only_beside_its_name():
    masker = Masker(frozenset(values.in_file(".netrc", "machine h.org login ann password swordfish")))
    assert MASK.sub("X", masker.mask("password swordfish, and a swordfish")) == "password X, and a swordfish"


@pytest.mark.parametrize("piece", ["token=", "://a:", "sk-", "eyJ", "-----BEGIN PRIVATE" + " KEY-----", "linear "])
def test_repetitive_text_is_searched_quickly(piece):
    started = time.process_time()
    Masker().mask(piece * (200_000 // len(piece)))
    assert time.process_time() - started < 3
