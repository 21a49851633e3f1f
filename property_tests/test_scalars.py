import pytest

from cutile.conformance.properties.scalars import TOPICS
from property_tests.support import check, check_examples, target_for


@pytest.mark.parametrize("topic", TOPICS)
def test_every_dtype_pair_and_edge_value(topic):
    """Every back end has the same type rules, so the whole sweep runs on the fastest."""
    target = target_for("cpu")
    for case in TOPICS[topic].sweep(target):
        check(case, target)


@pytest.mark.parametrize("topic", TOPICS)
def test_random_questions(topic, target):
    check_examples(topic, target, on_cpu=5, compiled=3)
