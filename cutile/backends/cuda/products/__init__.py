"""Brings products into the forms that the hardware computes, and chooses their instructions."""
