"""Draws one view: `views` and `scene` choose it, then come `boxes`, `layout` and `painting`."""
