#!/usr/bin/env bash
# Runs Python with a real framework: tools/framework_env.sh torch_xla|tensorflow [ARGUMENT...]
#
# Each environment takes about 2 GB, so it is kept outside the checkout, under a name that changes
# with its versions and with hlo-lab's own dependencies. hlo-lab itself comes from the checkout.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
framework=${1:?name a framework: torch_xla or tensorflow}
shift

case $framework in
  torch_xla)
    # PyPI's torch would bring gigabytes of CUDA.
    conda=(python=3.12 'pytorch=2.9.1=cpu_generic*' pip)
    pip=(torch-xla==2.9.0)
    ;;
  tensorflow)
    conda=()
    pip=('tensorflow-cpu==2.22.*' 'numpy<2.6')
    ;;
  *)
    echo "No such framework: $framework" >&2
    exit 2
    ;;
esac
pip+=(pytest pytest-timeout)
mapfile -t -O "${#pip[@]}" pip < <("${PYTHON:-python3}" -c '
import sys, tomllib
with open(sys.argv[1], "rb") as file:
    print(*tomllib.load(file)["project"]["dependencies"], sep="\n")
' "$checkout/pyproject.toml")

key=$(printf '%s\n' "${conda[@]}" "${pip[@]}" | sha256sum | cut -c1-12)
env=${XDG_CACHE_HOME:-$HOME/.cache}/hlo-lab/$framework-$key
if [[ ! -e $env/installed ]]; then
  echo "Installing $framework in $env" >&2
  rm -rf "$env"
  if ((${#conda[@]})); then
    micromamba create --yes --quiet --prefix "$env" --channel conda-forge "${conda[@]}" >&2
  else
    "${PYTHON:-python3}" -m venv "$env"
  fi
  "$env/bin/python" -m pip install --quiet "${pip[@]}" >&2
  touch "$env/installed"
fi

if [[ $framework == torch_xla ]]; then
  export LD_LIBRARY_PATH=$env/lib PJRT_DEVICE=CPU TPU_SKIP_MDS_QUERY=1
fi
PYTHONPATH=$checkout exec "$env/bin/python" "$@"
