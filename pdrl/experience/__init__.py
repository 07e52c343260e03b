"""Where batches come from: environments, exploration, replay and normalisation."""
