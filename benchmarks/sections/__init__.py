"""Each section has `measure(bench)`, and `report(results)`, which prints and yields its targets."""
