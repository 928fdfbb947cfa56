"""What the plotly figures of all verbs share: their look, their block, and two kinds of chart."""
