"""How the replay property tests search."""

from hypothesis import HealthCheck, settings


def seeded(examples, phases):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        phases=phases,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
