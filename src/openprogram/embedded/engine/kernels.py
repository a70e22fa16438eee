"""Build `kernels.c` for this CPU. Where that cannot be done, the engine keeps its own, slower routines.

Run as a script, this compares a built library's sums with the engine's, in a process that may safely crash.
"""

import ctypes
import hashlib
import os
import re
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

SOURCE = Path(__file__).with_suffix(".c")


def library(folder: Path, target: str = "native") -> Path | None:
    """The checked library in `folder`, built now if need be. `target` is the compiler's name for the CPU."""
    with suppress(OSError, subprocess.SubprocessError):
        with open("/proc/cpuinfo") as lines:
            features = next((line for line in lines if line.startswith("flags")), "")
        if not re.search(r"\bavx2\b", features):
            return None
        identity = f"{target} {features} {version('xllamacpp')} {SOURCE.read_text(encoding='utf-8')}"
        file = folder / f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.so"
        if not file.exists():
            _build(file, target)
        return file
    return None


def _build(file: Path, target: str) -> None:
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    partial = file.with_suffix(f".{os.getpid()}")
    compiling = ["cc", "-O2", f"-march={target}", "-fno-strict-aliasing", "-shared", "-fPIC", SOURCE, "-o", partial]
    try:
        for command in (compiling, [sys.executable, "-P", __file__, partial]):
            subprocess.run(command, check=True, stdin=subprocess.DEVNULL, capture_output=True, timeout=120)  # type: ignore[arg-type]
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def agrees_with_engine(file: str) -> bool:
    """Whether both give the same sums for random blocks. A later engine may lay its blocks out in another way."""
    import numpy as np
    from xllamacpp import xllamacpp as engine

    ctypes.CDLL(engine.__file__).ggml_cpu_init()
    random = np.random.default_rng(0)
    width = 256
    columns = 24

    def blocks(count: int, side: int, size: int) -> bytes:
        scales = random.uniform(-1, 1, (count // side * width // 32, side)).astype(np.float16).view(np.int8)
        return np.hstack([scales, random.integers(-127, 128, (len(scales), size), np.int8)]).tobytes()

    for rows in (1, 4, 8, 12, 16, 36):
        name = "ggml_gemv_q4_0_8x8_q8_0" if rows == 1 else "ggml_gemm_q4_0_8x8_q8_0"
        side = 1 if rows == 1 else 4
        inputs = blocks(columns, 8, 128), blocks(rows, side, 32 * side)
        sums = np.zeros((2, rows, columns), np.float32)
        for out, path in zip(sums, (engine.__file__, file), strict=True):
            ctypes.CDLL(path)[name](width, out.ctypes, ctypes.c_size_t(columns), *inputs, rows, columns)
        if not np.allclose(sums[0], sums[1], rtol=1e-4, atol=0.1):
            return False
    return True


if __name__ == "__main__":
    sys.exit(not agrees_with_engine(sys.argv[1]))
