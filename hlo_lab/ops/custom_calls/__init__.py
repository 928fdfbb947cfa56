"""What the custom-calls of common libraries compute."""
