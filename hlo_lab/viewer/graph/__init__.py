"""Draws one view: `views` and `scene` choose, `boxes` measures, `layout` places, `svg` paints."""
