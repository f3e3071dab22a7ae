"""Every operator of both formats at a realistic size, timed beside the format's own engine."""
