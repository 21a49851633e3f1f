"""Where each element of a tile lives: in which thread's registers, or at which byte of shared memory."""
