"""Replays: runs many cases against an agent, each in a fork, and checks the answers."""
