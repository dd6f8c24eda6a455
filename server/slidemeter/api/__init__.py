"""The Python calls, for programs and notebooks. `slidemeter` gives out their names."""
