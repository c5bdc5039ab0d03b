"""Trains the weights of `ready-small` from open photos and simulated attacks."""
