"""Each job, once, for the commands and for the functions that :mod:`hnn_dist` exports."""
