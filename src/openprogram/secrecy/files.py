"""Which files exist to hold credentials. Some are known by their name, and others by how they begin."""

import functools
import os
import re
import stat

_NAMES = {
    *(".npmrc", ".netrc", "_netrc", ".pypirc", ".pgpass", "pgpass.conf", ".my.cnf", ".mylogin.cnf", ".htpasswd"),
    *(".git-credentials", ".dockercfg", ".s3cfg", ".boto", ".vault-token", ".vault_pass", ".terraformrc", ".authinfo"),
    *("kubeconfig", "key3.db", "key4.db", "login data", "wallet.dat", "rclone.conf", ".dev.vars"),
    *("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"),
}
_PATHS = ("/.docker/config.json", "/.kube/config", "/gh/hosts.yml", "/.composer/auth.json")
FOLDERS = ("secrets", ".secrets", ".credentials")
_STORES = {"env", "p12", "pfx", "jks", "keystore", "kdbx", "kdb", "ppk", "1pux", "1pif", "keytab", "kubeconfig"}
_SETTINGS = {"yaml", "yml", "json", "toml", "ini", "cfg", "conf", "properties", "tfvars", "xml", "secret", "secrets"}
_TEXTS = {"", "txt"}
_KEYS = {"pem", "key", "p8", "pk8", "der", "asc", "priv", "crt"}
_SUFFIXES = _STORES | _SETTINGS | _TEXTS | _KEYS | {"csv", "tsv"}
_ALWAYS_OPENED = _STORES | _KEYS | {"", "json", "csv", "tsv", "secret", "secrets"}

_HINT = re.compile(r"secret|cred|passw|key|token|login|hosts")
_QUALIFIER = (
    r"(?:prod|production|dev|development|staging|stage|test|local|default|my|our|all|old|new|backup|saved|app|db"
    r"|database|client|admin|root|user|api|access|auth|oauth|refresh|bot|private|aws|gcp|google|github|wifi|auto|\d+)"
)
_SETTINGS_NAME = re.compile(rf"(?:.* )?(?:secrets|credentials|creds|api ?keys?)(?: {_QUALIFIER})*|client secret .*")
_TEXT_NAME = re.compile(
    rf"(?:{_QUALIFIER} )*(?:secrets?|credentials?|creds|passwords?|token)(?: {_QUALIFIER})*"
    r"|(?:.* )?(?:api|secret|access|private) ?(?:keys?|tokens?)(?: .*)?"
)
_NOT_THE_REAL_ONE = re.compile(r"\b(?:example|sample|template|schema|dist|pub)\b")

_PLACE_FOR_TEXTS = re.compile(r"/(?:\.github/workflows|(?:locales?|i18n|lang|translations)(?:/[\w-]+)?)$")

_KEY_HEADER = rb"-{4,5} ?BEGIN [A-Z0-9 ]*PRIVATE KEY|PuTTY-User-Key-File-|AGE-SECRET-KEY-|-----BEGIN OpenVPN Static key"
_STARTS_WITH_KEY = re.compile(rb"\s*(?:#.*\n)*(?:" + _KEY_HEADER + rb")")
_HOLDS_KEY = re.compile(rb"(?m)^(?:" + _KEY_HEADER + rb")")
_BARE_KEY = re.compile(rb"\s*[\w+/=:-]{16,}\s*\Z")
_BINARY_KEY = re.compile(rb"\x30(?:\x82..|\x81.|.)\x02\x01[\x00\x01]", re.DOTALL)
_LOGIN_JSON = re.compile(
    rb'\s*\{(?:[^{]*"type"\s*:\s*"(?:service_account|authorized_user)"'  # Google
    rb'|\s*"(?:installed|web)"\s*:\s*\{[^{]*"client_secret"'
    rb'|\s*"encrypted"\s*:\s*(?:true|false)\s*,[^{]*"(?:folders|items|collections|vaults|salt)"'  # Bitwarden
    rb'|[^{]*"logins"\s*:\s*\[\s*\{[^{]*"(?:encryptedPassword|password)")'  # Firefox
)
PASSWORD_COLUMN = re.compile(r"(login[ _])?password|secret access key|(login_)?totp|otpauth", re.IGNORECASE)
_SITE_COLUMN = re.compile(r"(login[ _])?ur[il]|web ?site|site|origin|hostname|access key id", re.IGNORECASE)


def may_hold_credentials(name: str, folder: str = "") -> bool:
    """A quick test of a file's name, which every credential file passes."""
    name = name.lower()
    suffix = _suffix(name)
    if suffix in _ALWAYS_OPENED or name in _NAMES:
        return True
    return suffix in _SUFFIXES and bool(_HINT.search(name) or "secrets" in folder or ".credentials" in folder)


def holds_credentials(path: str) -> bool:
    """Whether this is such a file. `.env*` files have a rule of their own, `disk.is_secret`."""
    folder, _, name = path.rpartition("/")
    if not may_hold_credentials(name, folder):
        return False
    try:
        status = os.stat(path)
    except OSError:
        return False
    return stat.S_ISREG(status.st_mode) and _holds_credentials(path, status.st_ino, status.st_ctime_ns, status.st_size)


@functools.lru_cache(maxsize=100_000)
def _holds_credentials(path: str, *_version: int) -> bool:
    name = os.path.basename(path).lower()
    suffix = _suffix(name)
    if name in _NAMES or suffix in _STORES or path.endswith(_PATHS):
        return True
    start = _start_of(path, 1 << 16 if suffix in _KEYS else 2048)
    words = _words_of(name)
    if suffix in _KEYS:
        is_bare = suffix == "key" and _BARE_KEY.match(start) and "pub" not in words
        return bool(_HOLDS_KEY.search(start) or _BINARY_KEY.match(start) or is_bare)
    if suffix in ("csv", "tsv"):
        return _is_table_of_logins(start, words)
    if _STARTS_WITH_KEY.match(start) or _LOGIN_JSON.match(start):
        return True
    return not start.startswith((b"#!", b"\x7fELF")) and is_named_for_credentials(path)


def is_named_for_credentials(path: str) -> bool:
    """What the path alone says, for a file that may no longer be there."""
    folder, _, name = path.lower().rpartition("/")
    suffix = _suffix(name)
    if name in _NAMES or suffix in _STORES or path.endswith(_PATHS):
        return True
    words = _words_of(name)
    if not may_hold_credentials(name, folder) or _NOT_THE_REAL_ONE.search(words) or _PLACE_FOR_TEXTS.search(folder):
        return False
    if suffix in ("secret", "secrets") or os.path.basename(folder) in FOLDERS:
        return words != "readme"
    return bool(_TEXT_NAME.fullmatch(words) or (suffix in _SETTINGS and _SETTINGS_NAME.fullmatch(words)))


def _is_table_of_logins(start: bytes, words: str) -> bool:
    """A table of users with a password column is data, unless it also says where each password is used."""
    heading = start.decode("utf-8-sig", "replace").partition("\n")[0]
    columns = [column.strip('"\r ') for column in re.split(r"[,;\t]", heading)]
    if not any(map(PASSWORD_COLUMN.fullmatch, columns)):
        return False
    return bool(any(map(_SITE_COLUMN.fullmatch, columns)) or _HINT.search(words))


def _words_of(name: str) -> str:
    return " ".join(re.findall(r"[a-z]+|\d+", name.removesuffix(f".{_suffix(name)}")))


def _suffix(name: str) -> str:
    stem, _, suffix = name.rpartition(".")
    return suffix if stem else ""


def _start_of(path: str, size: int) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(size)
    except OSError:
        return b""
