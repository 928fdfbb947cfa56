"""A script: reads a JSON list of DOT graphs, and writes their layouts in plain format."""

import json
import sys

if __name__ == "__main__":
    import pygraphviz

    graphs = (pygraphviz.AGraph(string=dot) for dot in json.load(sys.stdin))
    json.dump([graph.draw(format="plain", prog="dot").decode() for graph in graphs], sys.stdout)
