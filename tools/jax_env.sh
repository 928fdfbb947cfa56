#!/usr/bin/env bash
# Prints the path of a Python that has this version of jax: tools/jax_env.sh VERSION
#
# Each environment takes about 500 MB, so it is kept outside the checkout, and installed if missing.
set -euo pipefail
version=${1:?name a version of jax, such as 0.4.34}
python=${PYTHON:-python3}
tag=$("$python" -c 'import sys; print(sys.implementation.cache_tag)')
env=${XDG_CACHE_HOME:-$HOME/.cache}/hlo-lab/jax-$version-$tag

if [[ ! -e $env/installed || ! -x $env/bin/python ]]; then
  echo "Installing jax $version in $env" >&2
  rm -rf "$env"
  "$python" -m venv "$env"
  # A later NumPy or SciPy may drop what an old jax uses.
  "$env/bin/python" -m pip install --quiet --no-compile \
    "jax==$version" "jaxlib==$version" 'numpy<2.5' 'scipy<1.18' >&2
  touch "$env/installed"
fi
echo "$env/bin/python"
