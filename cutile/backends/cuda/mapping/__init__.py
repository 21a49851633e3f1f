"""How logical blocks map onto thread blocks, how many threads each gets, and the passes that reshape its loops.

`docs/mapping.md` lists the passes for kernels without products, in order. Those with products get `block_splitting`,
`persistence`, `block_order` and `multicast`. `accumulation`, `loop_dependence` and `reordering` are analyses that say
when a pass is legal.
"""
