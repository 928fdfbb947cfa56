"""Takes hlo-lab through its verbs on a GPU. docs/contributing.md describes `make gpu-check`."""
