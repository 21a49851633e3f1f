"""How the transposed kernel sums its gradients.

    schedule                              the choice among all of these, for the sizes of a launch
    accumulation                          stores, or atomic additions
    regrouping, coarsening                sums in registers: within a block, and over many
    reductions                            one reduction for the chunks of a row
    interchange, retiling, orientation    a kernel of its own for the gradient of a product's factor
    listing                               the blocks that add to each tile of such a gradient

Each changes only the order in which terms are added.
"""
