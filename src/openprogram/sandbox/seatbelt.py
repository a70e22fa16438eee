"""The Seatbelt back end for macOS. UNTESTED: it has never been run on a Mac."""

import json
import os
import subprocess
from functools import cache

from openprogram.sandbox.policy import Launch, Policy

_GAPS = (
    "this back end is untested: it has never been run on a Mac",
    "memory, processes and threads are not limited",
    "a process that starts its own session can outlive the run, still confined",
    "the existence, size and times of any file can be seen",
)
_PROGRAM = "/usr/bin/sandbox-exec"
_BASE = """(version 1)
(deny default)
(allow process-fork process-exec)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read (sysctl-name-prefix "hw." "machdep.cpu." "kern.os" "kern.version" "kern.hostname" "kern.argmax"
  "kern.maxfiles" "kern.usrstack"))
(allow file-read-metadata ipc-posix-sem)
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read* (literal "/" "/dev/random" "/dev/urandom")
  (subpath "/System/Library" "/System/Volumes/Preboot/Cryptexes" "/Library/Developer" "/private/var/db/timezone"
    "/private/var/select" "/opt/homebrew/Cellar" "/opt/homebrew/opt"))
(allow file-read* file-write-data (literal "/dev/null" "/dev/zero") (subpath "/dev/fd"))"""
_NETWORK = """(allow network* system-socket)
(allow mach-lookup (global-name "com.apple.trustd.agent" "com.apple.SystemConfiguration.DNSConfiguration"))"""
_ACCESS = {
    "write": "(allow file-read* file-write* (subpath {0})) (deny file-write-unlink (literal {0}))",
    "read": "(allow file-read* (subpath {0})) (deny file-write* (subpath {0}))",
    "hidden": "(deny file-read-data file-write* (subpath {0}))",
}


def gaps() -> list[str]:
    return list(_GAPS)


def breaks() -> list[str]:
    return ["servers on loopback, without --allow sockets", "writing to /tmp (use $TMPDIR)"]


def reports_changes() -> bool:
    return False


@cache
def problem() -> str | None:
    if not os.path.exists(_PROGRAM):
        return f"{_PROGRAM} is missing. Run OpenProgram in a Linux virtual machine, such as Lima's"
    done = subprocess.run([_PROGRAM, "-p", "(version 1) (allow default)", "/usr/bin/true"], capture_output=True)
    if done.returncode:
        return (
            f"it did not start ({done.stderr.decode(errors='replace').strip()}). macOS allows no sandbox inside "
            "another, so run OpenProgram from Terminal, and not from a sandboxed app or coding agent"
        )
    return None


def wrap(policy: Policy, argv: list[str]) -> Launch:
    # The last matching rule wins, and the policy lists parents first.
    rules = [_ACCESS[level].format(json.dumps(path, ensure_ascii=False)) for path, level in policy.rules.items()]
    profile = "\n".join([_BASE, _NETWORK if policy.network else "", *rules])
    return Launch([_PROGRAM, "-p", profile, *argv])
