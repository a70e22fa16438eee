"""Secrets for tests. They are made when they are needed, so that the repository holds none."""

import random
import string

LETTERS = string.ascii_letters + string.digits


def made_up(length, alphabet=LETTERS, seed=0):
    return "".join(random.Random(f"{length} {seed}").choices(alphabet, k=length))


def pem(kind="RSA PRIVATE" + " KEY"):
    lines = [made_up(64, LETTERS + "+/", seed) for seed in range(6)]
    return "\n".join([f"-----BEGIN {kind}-----", *lines, made_up(22) + "==", f"-----END {kind}-----", ""])


TOKEN = "ghp_" + made_up(36)
PASSWORD = "plum" + "-Orchard-" + "77"  # nothing in its form gives it away


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
