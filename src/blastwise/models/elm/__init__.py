"""The extreme learning machine, alone and tuned by a swarm."""
