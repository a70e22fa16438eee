"""Tiny wheels, in a package index that is only a folder."""

import zipfile
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Index:
    index: Path

    def __call__(self, version, name="tiny", *, requires=(), tag="py3-none-any", code="", script=False):
        """Publish one module, which has its `VERSION` and `TAG`. With `script`, its `main` is a console script."""
        info = f"{name}-{version}.dist-info"
        metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        metadata += [f"Requires-Dist: {requirement}" for requirement in requires]
        with zipfile.ZipFile(self.index / f"{name}-{version}-{tag}.whl", "w") as wheel:
            wheel.writestr(f"{name}.py", f"VERSION = {version!r}\nTAG = {tag!r}\n{code}")
            wheel.writestr(f"{info}/METADATA", "\n".join(metadata))
            wheel.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
            wheel.writestr(f"{info}/RECORD", "")
            if script:
                wheel.writestr(f"{info}/entry_points.txt", f"[console_scripts]\n{name} = {name}:main\n")
