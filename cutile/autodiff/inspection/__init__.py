"""What the host can tell from the sizes of a launch: which elements each block touches, and which reads see writes."""
