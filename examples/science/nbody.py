"""The gravitational pull of all bodies on each. A body is a row of x, y, z and mass."""

import cutile as ct

Int = ct.Constant[int]


@ct.kernel
def pull_kernel(bodies, out, softening, tm: Int, tn: Int):
    own = ct.bid(0) * tm + ct.arange(tm)[:, None]
    x, y, z = bodies[own, 0], bodies[own, 1], bodies[own, 2]
    ax = ay = az = 0.0  # a partial sum for each of the `tn` bodies of a step
    for start in range(0, len(bodies), tn):
        others = start + ct.arange(tn)  # past the end, the mass reads as zero
        dx, dy, dz = bodies[others, 0] - x, bodies[others, 1] - y, bodies[others, 2] - z
        closeness = ct.rsqrt(softening + dx * dx + dy * dy + dz * dz, flush_to_zero=True)
        strength = bodies[others, 3] * closeness * (closeness * closeness)
        ax, ay, az = ax + dx * strength, ay + dy * strength, az + dz * strength
    for axis, total in enumerate((ax, ay, az)):
        out[own, axis] = total.sum(1, keepdims=True)


@ct.op
def accelerations(bodies, softening):
    out = ct.Output((bodies.shape[0], 3), bodies.dtype)
    return ct.call(ct.cdiv(bodies.shape[0], 256), pull_kernel, (bodies, out, softening, 256, 32))
