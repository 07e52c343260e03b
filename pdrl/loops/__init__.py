"""The loops that join an agent to its data: replay, rollouts and logs."""
