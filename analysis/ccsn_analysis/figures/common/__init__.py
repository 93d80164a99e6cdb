"""What the figures share: style, layout, panel types and export."""
