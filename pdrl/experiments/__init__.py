"""Many runs at once: sweeps, devices, results and plots."""
