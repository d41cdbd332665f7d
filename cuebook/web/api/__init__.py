"""The operator's routes under /api: what `cuebook status`, `jobs`, `lanes` and `schedules` do."""
