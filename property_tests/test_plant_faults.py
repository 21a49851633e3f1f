from property_tests.plant_faults import stale_edits


def test_every_fault_can_still_be_planted():
    assert stale_edits() == []
