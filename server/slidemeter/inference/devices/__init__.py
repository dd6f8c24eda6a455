"""Where networks and kernels run: on the CPU, or on GPUs."""
