"""Back ends. Each owns its lowerings of the IR, and none imports another."""
