"""The cases of each property: drawn at random, and as sweeps that leave out no dtype."""
