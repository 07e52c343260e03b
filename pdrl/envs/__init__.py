"""The only code that knows gymnax."""
