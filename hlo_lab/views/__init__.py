"""Pure functions from results to text, HTML, SVG and tables."""
