from hypothesis import HealthCheck, settings

# The same examples on every run and machine, however busy it is.
seeded = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
