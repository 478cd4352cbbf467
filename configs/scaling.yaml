# Strong and weak scaling of both engines, at a size for 8 GPUs. Submit it with a script of jobs/.
# The data is generated.
command: bench scaling
words: 500000
vocabulary: 1000000
nonzeros: 250000000
rank: 300
out: ../runs/scaling
