"""A script: reads a format and DOT graphs as JSON, and writes what `dot` makes of each."""

import base64
import json
import sys

if __name__ == "__main__":
    import pygraphviz

    form, sources = json.load(sys.stdin)
    made = (pygraphviz.AGraph(string=dot).draw(format=form, prog="dot") for dot in sources)
    json.dump([base64.b64encode(output).decode() for output in made], sys.stdout)
