"""A view as an image within HTML, which a notebook shows even where it trusts nothing."""

from hlo_lab.ir.errors import HloLabError
from hlo_lab.views.explorer.page import pictured
from hlo_lab.views.explorer.session import Session
from hlo_lab.views.graph import palette, svg
from hlo_lab.views.markup import escape


def still_picture(session: Session) -> str:
    session.subject.check()
    try:
        picture = svg.to_svg(session.drawing, palette.LIGHT, session.marks)
    except HloLabError as error:
        return escape(f"It could not be drawn. {error}")
    return f'<div style="max-height:32em;overflow:auto">{pictured(picture)}</div>'
