"""The versions of attention, the workloads that they run, and the rows that compare them."""
