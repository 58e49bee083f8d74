from tests.faults.fault_run import FAULTS, fault_run


def test_the_promises_hold_through_every_kind_of_fault(tmp_path):
    outcome = fault_run(tmp_path, seed=1, calls=300, faults=len(FAULTS))
    assert len(outcome["faults"]) == len(FAULTS)
    assert outcome["budgets_nearly_spent"], "no cap was ever in the way"
