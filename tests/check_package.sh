#!/usr/bin/env bash
# Installs the last commit as users would, each way in a clean environment outside the checkout.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

install() { # NAME REQUIREMENT...
    "${PYTHON:-python3}" -m venv "$1"
    "$1/bin/python" -m pip install --quiet --disable-pip-version-check "${@:2}"
}

git clone --quiet "$checkout" source
install builder build
builder/bin/python -m build --outdir dist source >build.log 2>&1 || { cat build.log; exit 1; }
cp -r source/examples source/tests source/conftest.py .
rm -rf source
wheel=$(echo dist/*.whl)

install wheel "$wheel"
install sdist dist/*.tar.gz
install git "git+file://$checkout"
for way in wheel sdist git; do
    echo "== The quickstart, installed from $way"
    $way/bin/python examples/quickstart.py
done

echo "== A user's kernels pass mypy, and a wrong call does not"
install typing "$wheel" mypy
typing/bin/mypy --strict examples/gallery
typing/bin/mypy --check-untyped-defs --disable-error-code import-not-found examples/quickstart.py
{ typing/bin/mypy -c 'import cutile as ct; ct.arange("8")' || true; } | grep arg-type

echo "== The cu12 extra's oldest NVRTC compiles the gallery"
install cu12 "${wheel}[cu12]" 'nvidia-cuda-nvrtc-cu12==12.8.*' pytest
cu12/bin/python -m cutile doctor | grep 'NVRTC.* 12\.8'
cu12/bin/python -m pytest -q tests/gallery/test_compilation.py
