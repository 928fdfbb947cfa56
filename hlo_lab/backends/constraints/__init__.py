"""Input constraints: what a module asks of its inputs, so that generated ones suit their use."""
