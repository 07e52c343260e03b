"""The results of sweeps, with their statistics, plots and reports."""
