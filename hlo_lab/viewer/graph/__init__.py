"""Draws one computation: `scene` chooses, `boxes` measures, `layout` places, `svg` paints."""
