# Whole jobs of both engines, and strong and weak scaling, at a size for 8 GPUs. Submit it with a
# script of jobs/. The data is generated. To time jobs of your own: job: [embed.yaml, ...]
command: bench scaling
words: 500000
vocabulary: 1000000
nonzeros: 250000000
rank: 300
out: ../runs/scaling
