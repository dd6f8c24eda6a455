"""Running networks on Triton, and running a local Triton."""
