"""Runs a shipped notebook from top to bottom, and then asks its kernel questions."""

import ast
from contextlib import contextmanager

import nbformat
from nbclient import NotebookClient

from support import CHECKOUT

NOTEBOOKS = CHECKOUT / "notebooks"


class Finished:
    def __init__(self, client):
        self._client, self.cells = client, list(client.nb.cells)
        for index, cell in enumerate(self.cells):
            client.execute_cell(cell, index)
            assert [x.text for x in cell.get("outputs", []) if x.get("name") == "stderr"] == []

    def shown(self, code):
        """The text under the one cell that has this code."""
        [cell] = [x for x in self.cells if x.cell_type == "code" and code in x.source]
        return _text(cell)

    def run(self, code):
        cells = self._client.nb.cells
        cells.append(nbformat.v4.new_code_cell(code))
        return _text(self._client.execute_cell(cells[-1], len(cells) - 1))

    def value(self, expression):
        return ast.literal_eval(self.run(f"print(repr(({expression})))"))


def _text(cell):
    return "".join(x.get("text") or x.data.get("text/plain", "") for x in cell.outputs)


@contextmanager
def finished(name):
    path = NOTEBOOKS / f"{name}.ipynb"
    client = NotebookClient(
        nbformat.read(path, as_version=4),
        timeout=120,
        shutdown_kernel="immediate",
        resources={"metadata": {"path": path.parent}},
    )
    client.reset_execution_trackers()
    with client.setup_kernel():
        yield Finished(client)
