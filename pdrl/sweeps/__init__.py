"""Many runs at once: their programs, their devices and their storage."""
