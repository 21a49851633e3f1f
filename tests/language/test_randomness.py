import numpy as np

import cutile as ct
from tests.language.support import check, evaluate


def test_philox_gives_the_known_answers_of_random123(run):
    seed = np.uint64([0, 2**64 - 1, 0x299F31D0_A4093822, 0])
    counter = np.uint64([0, 2**64 - 1, 0x85A308D3_243F6A88, 0])
    stream = np.uint64([0, 2**64 - 1, 0x03707344_13198A2E, 0])
    zero = [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    words = np.uint32(
        [zero, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD], [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1], zero]
    )
    cases = [
        (lambda *inputs: ct.cat(ct.philox(*inputs), 0), words.T.ravel()),
        (lambda *inputs: ct.philox(-1, -1, stream=-1)[3], words[1, 3]),
        (lambda *inputs: ct.random_uniform(*inputs), (words[:, 0] >> 8).astype(np.float32) / 2**24),
    ]
    check(run, (seed, counter, stream), cases)


def test_counters_may_be_computed_in_the_kernel(run):
    functions = [lambda i: ct.random_uniform(7, i), lambda i: ct.random_uniform(7, ct.arange(32))]
    loaded, computed = evaluate(run, (np.arange(32),), functions, [np.zeros(32, np.float32)] * 2)
    np.testing.assert_array_equal(computed, loaded)


def test_distributions(run):
    count = 4096
    functions = [lambda i: ct.random_uniform(7, i), lambda i: ct.random_normal(7, i, stream=1)]
    uniform, normal = evaluate(run, (np.arange(count),), functions, [np.zeros(count, np.float32)] * 2)
    four_sigma = 4 / np.sqrt(count)
    assert 0 <= uniform.min() < uniform.max() < 1
    assert abs(uniform.mean() - 0.5) < four_sigma / np.sqrt(12)
    assert abs(normal.mean()) < four_sigma
    assert abs(normal.var() - 1) < four_sigma * np.sqrt(2)
    assert abs(np.corrcoef(uniform, normal)[0, 1]) < four_sigma
