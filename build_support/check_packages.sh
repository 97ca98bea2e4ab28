#!/usr/bin/env bash
# Installs the committed tree in both ways that users do, each time into a new environment outside the checkout,
# and runs the main job there. The argument is a Python whose torch to build against.
set -euo pipefail
python=$("$1" -c 'import sys; print(sys.executable)')
torch=$("$python" -c 'import torch; print("torch==" + torch.__version__.split("+")[0])')
checkout=$(git rev-parse --show-toplevel)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

for name in builder user; do "$python" -m venv $name; done
builder/bin/pip install --quiet "$torch" numpy build
builder/bin/pip install --quiet "git+file://$checkout"
builder/bin/python -m infini_ops

git clone --quiet "$checkout" source
INFINI_OPS_PYTHON=$PWD/builder/bin/python builder/bin/python -m build --sdist --outdir dist source
builder/bin/pip wheel --quiet --no-deps --no-cache-dir --wheel-dir dist dist/*.tar.gz
rm -rf source builder
user/bin/pip install --quiet dist/*.whl  # which brings its torch
user/bin/python -m infini_ops
ls user/lib/*/site-packages/infini_ops/py.typed user/lib/*/site-packages/infini_ops-*.dist-info/licenses/LICENSE
