"""Learning algorithms. Every learner implements the protocol in `base`."""
