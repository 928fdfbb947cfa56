"""What the explorer's panes show. `widgets/types.js` describes what the browser gets."""
