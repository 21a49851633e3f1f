"""The gravitational pull of all bodies on each. A body is a row of x, y, z and mass."""

from typing import Annotated

import cutile as ct

Int, ZERO = ct.Constant[int], ct.PaddingMode.ZERO
Records = Annotated[ct.Array, ct.ArrayAnnotation(static_stride_dims=(0, 1))]  # addresses then differ by constants


@ct.kernel
def pull_kernel(bodies: Records, out, softening, tm: Int, tn: Int):
    x, y, z, _ = ct.load(bodies, (ct.bid(0), 0), (tm, 4), padding_mode=ZERO).T[:, :, None]
    ax = ay = az = 0.0  # a partial sum for each of the `tn` bodies of a step
    for j in range(ct.cdiv(len(bodies), tn)):
        other_x, other_y, other_z, mass = ct.load(bodies, (j, 0), (tn, 4), padding_mode=ZERO).T
        dx, dy, dz = other_x - x, other_y - y, other_z - z
        closeness = ct.rsqrt(softening + dx * dx + dy * dy + dz * dz, flush_to_zero=True)
        strength = mass * closeness * (closeness * closeness)
        ax, ay, az = ax + dx * strength, ay + dy * strength, az + dz * strength
    for axis, total in enumerate((ax, ay, az)):
        ct.store(out, (ct.bid(0), axis), total.sum(1, keepdims=True))


@ct.op
def accelerations(bodies, softening):
    out = ct.Output((bodies.shape[0], 3), bodies.dtype)
    return ct.call(ct.cdiv(bodies.shape[0], 1024), pull_kernel, (bodies, out, softening, 1024, 8))
