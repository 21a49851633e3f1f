from cutile.conformance.properties import atomics
from property_tests.support import check, check_examples, target_for


def test_every_operation_dtype_order_and_scope():
    target = target_for("cpu")
    for case in atomics.sweep(target):
        check(case, target)


def test_some_serial_order_explains_collisions(target):
    check_examples("atomics", target, on_cpu=20, compiled=16)


def test_locks_and_messages(target):
    check_examples("synchronisation", target, on_cpu=20, compiled=6)
