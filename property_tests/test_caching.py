import dataclasses

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from cutile.conformance.properties import caching
from property_tests.support import check, quick


def test_each_fact_is_in_the_key(target):
    for case in caching.sweep(target):
        check(case, target)


def test_any_sequence_of_launches(target):
    class Cache(RuleBasedStateMachine):
        launches = Bundle("launches")

        def __init__(self):
            super().__init__()
            self.session = caching.Session(target)

        @initialize(target=launches)
        def plainest(self):
            return caching.Launch()

        @rule(target=launches, earlier=launches, change=st.sampled_from(caching.changes(target)))
        def launch_with_one_change(self, earlier, change):
            launch = dataclasses.replace(earlier, **dict([change]))
            self.session.check(launch)
            return launch

        @rule(earlier=launches)
        def launch_again(self, earlier):
            self.session.check(earlier)

        def teardown(self):
            self.session.close()

    examples = quick(10 if target.name == "cpu" else 2)
    phases = [Phase.generate, Phase.shrink]
    run_state_machine_as_test(Cache, settings=settings(examples, stateful_step_count=25, phases=phases))
