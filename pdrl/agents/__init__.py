"""How to act and how to update, with no loop."""
