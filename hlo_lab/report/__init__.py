"""Results as blocks, and the renderers of blocks: text, HTML, JSON, CSV and the notebook form."""
