"""What the commands `lab` and `notebooks` do."""
