#!/usr/bin/env bash
# The core and `local` must install without a compiler on these machines, on the oldest and the newest Python we name.
set -euo pipefail
cd "$(dirname "$0")/.."
export MACOSX_DEPLOYMENT_TARGET=14.0
pythons=$(sed -n 's/.*Python :: \(3\.[0-9]*\)".*/\1/p' pyproject.toml | sed -n '1p;$p')
for platform in aarch64-apple-darwin x86_64-apple-darwin aarch64-manylinux_2_28 x86_64-manylinux_2_28; do
    for python in $pythons; do
        for extra in "" --extra=local; do
            .venv/bin/uv pip compile --quiet pyproject.toml $extra --only-binary :all: \
                --python-platform "$platform" --python-version "$python" >/dev/null
            echo "$platform, Python $python, ${extra:-core}: every dependency has a wheel"
        done
    done
done
