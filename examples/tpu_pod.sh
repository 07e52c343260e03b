#!/usr/bin/env bash
# Runs one sweep over all hosts of a Cloud TPU pod. It has not been run on one: the tests give it
# a stand-in for gcloud.
#
#     examples/tpu_pod.sh POD ZONE OUT
#
# Run it in a clone. OUT must be on a file system that all the hosts mount, such as NFS. After a
# pre-emption, run it again to resume. PYTHON chooses the hosts' interpreter.
set -euo pipefail

if [ $# -ne 3 ]; then
  echo "usage: $0 POD ZONE OUT" >&2
  exit 2
fi
pod=$1 zone=$2 out=$(printf %q "$3") python=$(printf %q "${PYTHON:-3.12}")

on_every_host() {
  gcloud compute tpus tpu-vm ssh "$pod" --zone "$zone" --worker all --command "$1"
}

wheels=$(mktemp -d)
trap 'rm -r "$wheels"' EXIT
python3 -m pip wheel --quiet --no-deps --wheel-dir "$wheels" .
wheel=$(basename "$wheels"/*.whl)
gcloud compute tpus tpu-vm scp "$wheels/$wheel" "$pod": --zone "$zone" --worker all
# The image's Python can be too old for pdrl, so uv fetches one. pdrl is installed afresh although
# its version may be the same, and the other libraries stay, so that a stopped sweep can resume.
on_every_host "python3 -m pip install --quiet --target pdrl-uv --upgrade uv \
  && (test -e pdrl-env/bin/pdrl || pdrl-uv/bin/uv venv --quiet --clear --python $python pdrl-env) \
  && pdrl-uv/bin/uv pip install --quiet --python pdrl-env --reinstall-package pdrl '${wheel}[tpu]'"

on_every_host "pdrl-env/bin/pdrl train pd-q CartPole-v1 --seeds 256 --out $out --distributed \
  --grid primal_lr=1e-4,3e-4,1e-3,3e-3 --grid lr_ratio=0.01,0.1,1,10"
