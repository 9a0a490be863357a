"""What the kernel should hold for each cgroup. Pure: nothing here reads or writes a file."""
