# HNN paper, Table 1 and Figures 1 to 3. The samples are drawn here, so it needs no data.
command: paper mixture
out: ../../runs/papers/hnn-table1
